"""concept-discovery queue: run a workflow many times on a ComfyUI server. It needs no torch."""

import argparse
import glob
import re
import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...formats.companions import SUFFIXES
from ...formats.files import natural_key
from ...kernels.errors import UserError
from ...kernels.limits import JOBS
from .batch import Batch
from .client import Unreachable
from .jobs import Axis, combine, read_prompts, typed_like
from .results import Results
from .uploads import Upload
from .workflow import Input, Workflow, read_workflow

PICTURE_LOADERS = ("LoadImage", "LoadImageMask")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "NODE is a node's id or its title. Every combination is one job. When the command is "
        "given again, it runs only the jobs that have no result yet."
    )
    parser.add_argument("workflow", type=Path, help="A JSON file from ComfyUI's Export (API).")
    parser.add_argument("--server", required=True, metavar="URL", help="As in the browser.")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="Each job gets a folder in here."
    )
    group = parser.add_argument_group("what changes from job to job")
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    named: dict[str, Any] = many | {"action": "append"}
    group.add_argument(
        "--folders", metavar="DIR", help="For Load Image Folder or Find Groups.", **many
    )
    group.add_argument("--prompts", type=Path, metavar="FILE", help="One prompt on each line.")
    group.add_argument(
        "--prompt-input",
        metavar="NODE.INPUT",
        help="Where the prompts go. By default, the sampler's positive prompt.",
    )
    group.add_argument(
        "--seeds",
        metavar="SEED",
        help="Numbers or ranges, such as 7 10-19. Discover Concepts gets them only if no other "
        "node has a seed.",
        **many,
    )
    group.add_argument(
        "--vary", metavar=("NODE.INPUT VALUE", "VALUE"), help="Values for any input.", **named
    )
    group.add_argument(
        "--upload",
        metavar=("NODE.INPUT PATH", "PATH"),
        help="Folders or files to upload, for any loader.",
        **named,
    )


def run(options: argparse.Namespace) -> None:
    workflow = read_workflow(options.workflow)
    jobs = combine(workflow, _axes(workflow, options))
    for upload in {upload for job in jobs for upload in job.uploads}:
        if options.out.resolve().is_relative_to(upload.path.resolve()):
            raise UserError(
                f"--out lies in '{upload.path}', and would be uploaded. Choose another."
            )
    results, failed = Results(options.out), 0
    with tqdm(jobs, unit="job", leave=False, disable=None) as bar:
        batch = Batch(options.server, results, bar.set_postfix_str)
        for job in bar:
            bar.set_postfix_str("", refresh=False)
            bar.set_description_str(job.name)
            try:
                tqdm.write(str(batch.finish(job)))
            except Unreachable:
                raise
            except (UserError, OSError) as error:
                tqdm.write(f"{job.name} failed. {error}", sys.stderr)
                failed += 1
    if failed:
        raise UserError(
            f"{len(jobs) - failed} of {len(jobs)} jobs are done. The same command runs the rest."
        )


def _axes(workflow: Workflow, options: argparse.Namespace) -> list[Axis]:
    """What a training may depend on comes first."""
    axes = []
    if options.folders:
        axes.append(_uploads(workflow, workflow.folder(), options.folders))
    for name, *paths in options.upload:
        axes.append(_uploads(workflow, workflow.find(name), paths))
    for name, *texts in options.vary:
        at = workflow.find(name)
        axes.append(Axis([at], [typed_like(workflow[at], text) for text in texts]))
    if options.prompts:
        at = workflow.find(options.prompt_input) if options.prompt_input else workflow.prompt()
        axes.append(Axis([at], read_prompts(options.prompts)))
    if options.seeds:
        axes.append(Axis(workflow.seeds(), _seeds(options.seeds)))
    if empty := [axis for axis in axes if not axis.values]:
        raise UserError(f"Give at least one value after {empty[0].inputs[0]}.")
    return axes


def _uploads(workflow: Workflow, at: Input, texts: Sequence[str]) -> Axis:
    """A pattern such as `photos/*` also matches files that the loader has no use for."""
    paths = [path for text in texts for path in _matches(text)]
    files = [path for path in paths if path.is_file()]
    if at in workflow.folders():
        kind, others = "a folder", files
    elif any(at in workflow.inputs("image", of=loader) for loader in PICTURE_LOADERS):
        pictures = {path for path in files if path.suffix.lower() in chain(*SUFFIXES.values())}
        kind, others = "a picture", [p for p in paths if p.exists() and p not in pictures]
    else:
        kind, others = "", []
    if others and len(others) == len(paths):
        raise UserError(f"{workflow.title(at.node)} takes {kind}, and '{others[0]}' is not one.")
    for path in others:
        print(f"'{path}' is passed over, as it is not {kind}.", file=sys.stderr)
    return Axis([at], [Upload(path) for path in paths if path not in others])


def _matches(text: str) -> list[Path]:
    """Windows' shells leave a * to the program. Nothing else in a name is a pattern."""
    if not text:
        raise UserError("An empty path names nothing to upload. For this folder, give a dot.")
    pattern = "*".join(map(glob.escape, text.split("*")))
    matches = sorted(glob.glob(pattern), key=natural_key)  # noqa: PTH207
    return [Path(each) for each in matches or [text]]


def _seeds(texts: Sequence[str]) -> list[int]:
    seeds: list[int] = []
    for text in re.findall(r"[^\s,;]+", " ".join(texts)):
        span = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
        if not span or (first := int(span[1])) > (last := int(span[2] or first)):
            raise UserError(f"'{text}' is neither a seed, such as 7, nor a range, such as 10-19.")
        JOBS.check(len(seeds) + last + 1 - first, "The batch")
        seeds += range(first, last + 1)
    return seeds
