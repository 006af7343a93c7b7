"""Search saved bytes for what tells of a set's pictures."""

import json
from pathlib import PurePath


def assert_nothing_private(folder, concepts, words=()):
    names = [PurePath(each.name).name for each in concepts.pictures]
    texts = [form for text in (*names, *words) for form in (text, json.dumps(text)[1:-1])]
    tensors = [each.thumbnail for each in concepts.pictures]
    tensors += [] if concepts.masks is None else list(concepts.masks)
    secrets = [text.encode() for text in texts] + [each.numpy().tobytes() for each in tensors]
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files and secrets
    for path in files:
        content = path.read_bytes()
        assert not any(secret in content for secret in secrets), path
