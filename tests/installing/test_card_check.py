"""`make card-check`, on a small model and whichever device there is."""

import re
import subprocess
import sys
import time

import psutil

from concept_discovery.benchmarks.card_check.stages import Report, python, run_stages

HANGING = "import os, time; print(os.getpid()); time.sleep(600)"


def test_every_stage_runs_and_the_stored_report_is_the_printed_one(tmp_path):
    command = [sys.executable, "-P", "-m", "concept_discovery.benchmarks.card_check", "--small"]
    done = subprocess.run(
        [*command, "--seconds", "1100", "--report", tmp_path / "report.txt"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "report.txt").read_text(encoding="utf-8")
    assert done.stdout.startswith(report)
    assert [path.name for path in tmp_path.iterdir()] == ["report.txt"]
    assert len(re.findall(r"Discovery, 1 steps and \d+ passes: [\d.]+ s, [\d.]+ GiB", report)) == 2
    for figure in (
        "was planned",
        "in bf16: ",
        "s a picture",
        "from fp32",
        "1 passed",
        "AND latents",
    ):
        assert figure in report
    half_against_full = re.search(r"losses differ from those above by (\S+)", report)[1]
    assert 0 < float(half_against_full) < 0.1


def test_a_stage_that_fails_or_hangs_is_reported_and_the_next_one_runs(tmp_path):
    stages = {
        "fails": lambda: python("-c", "raise SystemExit('no such kernel')"),
        "hangs": lambda: python("-c", HANGING),
        "works": lambda: ["a figure"],
    }
    report = Report(tmp_path / "report.txt")
    assert not run_stages(stages, 6, report)
    text = report.path.read_text(encoding="utf-8")
    assert re.search(r"no such kernel\nFailed.*Out of time.*a figure\nPassed", text, re.S)
    assert "Did not pass: fails; hangs." in text
    assert not psutil.pid_exists(int(re.search(r"## hangs\n(\d+)", text)[1]))


def test_the_budget_holds_however_many_stages_hang(tmp_path):
    started, report = time.monotonic(), Report(tmp_path / "report.txt")
    assert not run_stages({name: lambda: python("-c", HANGING) for name in "abcde"}, 1, report)
    assert "## e\nNot run for lack of time" in report.path.read_text(encoding="utf-8")
    assert time.monotonic() - started < 60  # against the 3,000 s that they would sleep
