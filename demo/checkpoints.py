"""The trained demo checkpoints, by the names that the benchmarks' `--model` takes."""

from . import flow_model, model

LOADERS = {"sd": model.load_checkpoint, "flow": flow_model.load_checkpoint}
