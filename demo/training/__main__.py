"""Train one of the demo models again, and overwrite its file in `demo/weights/`."""

import argparse
import importlib

from ..host import import_host

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", choices=["diffusion", "flow", "judge", "gan", "clip"])
model = parser.parse_args().model
import_host()
importlib.import_module(f".{model}", __package__).main()
