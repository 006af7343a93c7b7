"""Install the given ComfyUI's requirements, the pack and its tools into the running Python."""

import subprocess
import sys
from pathlib import Path

lines = Path(sys.argv[1], "requirements.txt").read_text(encoding="utf-8").splitlines()
listed = [line.partition("#")[0].strip() for line in lines]
# Its workflow templates are large and not needed. The pinned host's list omits requests.
wanted = [each for each in listed if each and "workflow-templates" not in each] + ["requests"]
options = ["-q", "-c", ".ci/constraints.txt", "-e", ".[cli,dev]"]
subprocess.run([sys.executable, "-m", "pip", "install", *options, *wanted], check=True)
