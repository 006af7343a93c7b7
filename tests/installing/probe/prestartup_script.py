"""ComfyUI runs this before it loads any pack. It hides packages, and records what packs do."""

import os
import sys
from pathlib import Path

sys.modules.update(dict.fromkeys(os.environ["HIDDEN_PACKAGES"].split()))
NETWORK = {"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"}
PACK = os.environ["WATCHED_PACK"]
LOG = Path(os.environ["EVENTS_LOG"]).open("w", 1, "ascii")  # noqa: SIM115


def inside_the_pack():
    frame = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith(PACK):
        frame = frame.f_back
    return frame is not None


def record(event, arguments):
    if event in NETWORK:
        print("network", event, ascii(arguments), file=LOG)
    elif event in ("import", "subprocess.Popen") and inside_the_pack():
        print(event, ascii(arguments[0]), file=LOG)


sys.addaudithook(record)
