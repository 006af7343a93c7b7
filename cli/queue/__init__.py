"""concept-discovery queue: run a workflow many times on a ComfyUI server. It needs no torch."""

import argparse
import glob
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...kernels.errors import UserError
from ...kernels.limits import JOBS
from .client import Unreachable, connected
from .jobs import Axis, Job, combine, read_prompts, typed_like
from .results import Results
from .uploads import Upload
from .workflow import Workflow, read_workflow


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
        "--folders", metavar="DIR", help="Folders to upload, for Load Image Folder.", **many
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
    results, sent, failed = Results(options.out), set[Upload](), 0
    with tqdm(jobs, unit="job", leave=False, disable=None) as bar:
        for job in bar:
            bar.set_postfix_str("", refresh=False)
            bar.set_description_str(job.name)
            try:
                tqdm.write(str(_finish(job, options.server, results, sent, bar.set_postfix_str)))
            except Unreachable:
                raise
            except (UserError, OSError) as error:
                tqdm.write(f"{job.name} failed. {error}", sys.stderr)
                failed += 1
    if failed:
        raise UserError(
            f"{len(jobs) - failed} of {len(jobs)} jobs are done. The same command runs the rest."
        )


def _finish(
    job: Job, server: str, results: Results, sent: set[Upload], show: Callable[[str], object]
) -> Path:
    """The folder of the job's results. What it uploads is added to `sent`."""
    graph = job.graph()
    if earlier := results.find(graph):
        return earlier
    with connected(server) as client:
        for upload in set(job.uploads) - sent:
            for done, (target, source) in enumerate(files := upload.files.items()):
                show(f"uploading {done}/{len(files)}")
                client.upload(source, target)
            sent.add(upload)
        return results.add(job, graph, client.run(graph, show), client.download)


def _axes(workflow: Workflow, options: argparse.Namespace) -> list[Axis]:
    """What a training may depend on comes first."""
    axes = []
    if options.folders:
        axes.append(Axis([workflow.folder()], _uploads(options.folders)))
    for name, *paths in options.upload:
        axes.append(Axis([workflow.find(name)], _uploads(paths)))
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


def _uploads(paths: Sequence[str]) -> list[Upload]:
    uploads = []
    for path in paths:
        if not path:
            raise UserError("An empty path names nothing to upload. For this folder, give a dot.")
        # Windows' shells leave a * to the program.
        matches = sorted(glob.glob(path)) if "*" in path else []  # noqa: PTH207
        uploads += [Upload(Path(each)) for each in matches or [path]]
    return uploads


def _seeds(texts: Sequence[str]) -> list[int]:
    seeds: list[int] = []
    for text in re.findall(r"[^\s,;]+", " ".join(texts)):
        span = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
        if not span or (first := int(span[1])) > (last := int(span[2] or first)):
            raise UserError(f"'{text}' is neither a seed, such as 7, nor a range, such as 10-19.")
        JOBS.check(len(seeds) + last + 1 - first, "The batch")
        seeds += range(first, last + 1)
    return seeds
