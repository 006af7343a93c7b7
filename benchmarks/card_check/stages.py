"""Run stages within a time budget, and report each as it ends."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import psutil

LARGEST_SHARE = 1 / 3  # of the budget, so that a stage that hangs leaves time for others

Stage = Callable[[], Iterable[str]]  # gives the report's lines, and does its work in subprocesses


@dataclass
class Report:
    """Printed and stored line by line, so that it survives whatever ends the run."""

    path: Path

    def __post_init__(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(b"")

    def add(self, line: str) -> None:
        print(line, flush=True)
        with self.path.open("a", encoding="utf-8") as file:
            print(line, file=file)


def run_stages(stages: dict[str, Stage], seconds: float, report: Report) -> bool:
    """Whether all of them passed. One that fails or runs out of time does not stop the next."""
    started, unfinished = time.monotonic(), []
    for name, stage in stages.items():
        report.add(f"\n## {name}")
        begun = time.monotonic()
        verdict = _run(stage, min(LARGEST_SHARE * seconds, started + seconds - begun), report)
        report.add(f"{verdict}, {time.monotonic() - begun:.0f} s")
        if verdict != "Passed":
            unfinished.append(name)
    ending = f"Did not pass: {'; '.join(unfinished)}" if unfinished else "Every stage passed"
    report.add(f"\n{ending}. {time.monotonic() - started:.0f} s of {seconds:.0f}.")
    return not unfinished


def python(*arguments: object, cwd: Path | None = None) -> Iterator[str]:
    """The lines that a new Python process prints. If it fails, the end of its log is raised."""
    command = [sys.executable, "-P", "-u", "-X", "utf8", *map(str, arguments)]
    with (
        TemporaryFile() as log,
        subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        yield from (line.decode(errors="replace").rstrip() for line in process.stdout or ())
        if process.wait():
            log.seek(0)
            ending = log.read().decode(errors="replace")[-2000:]
            raise RuntimeError(f"It ended with code {process.returncode}.\n{ending}".strip())


def _run(stage: Stage, seconds: float, report: Report) -> str:
    if seconds <= 0:
        return "Not run for lack of time"
    with _time_limit(seconds) as expired:
        try:
            for line in stage():
                report.add(line)
        except Exception as error:
            if expired.is_set():
                return "Out of time"
            report.add(f"{type(error).__name__}: {error}")
            return "Failed"
    return "Passed"


@contextmanager
def _time_limit(seconds: float) -> Iterator[threading.Event]:
    """Once it expires, the subprocesses that were started inside are killed, as are later ones."""
    expired, ended, us = threading.Event(), threading.Event(), psutil.Process()
    earlier = set(us.children(recursive=True))

    def watch() -> None:
        while not ended.wait(0.1 if expired.is_set() else seconds):
            expired.set()
            for child in set(us.children(recursive=True)) - earlier:
                with suppress(psutil.NoSuchProcess):
                    child.kill()

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield expired
    finally:
        ended.set()
        watcher.join()
