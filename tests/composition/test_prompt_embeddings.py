"""An `embedding:` reaches the text encoder, or the job says why not."""

# ruff: noqa: RUF001

import pytest
import torch
from safetensors.torch import save_file

from concept_discovery.backends.comfy.composed_conditioning import encode_composition
from concept_discovery.demo.stock import encode_text
from concept_discovery.kernels.errors import UserError

pytestmark = pytest.mark.usefixtures("inference_mode")

NAMES = ["pe", "pe,two", "pe.v2", "pe_बिल्ली", "pe_สัตว์", "pe（１）", "pe(2)", "pe-AND-1", "sub/pe3"]


@pytest.fixture(scope="module", autouse=True)
def files(data):
    folder, generator = data / "models" / "embeddings", torch.Generator().manual_seed(0)
    (folder / "sub").mkdir(exist_ok=True)
    paths = [folder / f"{name}.safetensors" for name in NAMES]
    for path in paths:
        save_file({"emb_params": torch.randn(2, 32, generator=generator)}, path)
    broken, odd = folder / "pe_broken.safetensors", folder / "pe_odd.pt"
    broken.write_bytes(b"<html>")
    torch.save({}, odd)
    yield
    for path in (*paths, broken, odd):
        path.unlink()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((f"a embedding:{name}, b",) * 2 for name in NAMES if "(" not in name),
        (r"embedding:pe\(2\)",) * 2,
        ("(embedding:pe:1.3) embedding:pe.safetensors",) * 2,
        ("embedding:pe,bag", "embedding:pe, bag"),
        ("a,embedding:pe,embedding:pe.v2", "a, embedding:pe, embedding:pe.v2"),
        ("a\tembedding:pe.", "a embedding:pe ."),
        ("猫embedding：pe，狗", "猫 embedding:pe ，狗"),
        ("Embedding:pe embeddings:pe embedding : pe", "embedding:pe embedding:pe embedding:pe"),
        ("（embedding:pe：1.3）", "(embedding:pe:1.3)"),
        ("happy embedding:pe)", "happy embedding:pe )"),
        ("Word embeddings: a chart",) * 2,
        (r"an embedding\: a chart", "an embedding : a chart"),
    ],
)
def test_an_embedding_is_loaded_however_it_is_typed(tiny, typed, meant):
    ((expected, _),) = encode_text(tiny("SD1"), meant)
    for ((encoding, _),) in encode_composition(tiny("SD1").clip, typed, typed):
        torch.testing.assert_close(encoding, expected)


@pytest.mark.parametrize("label", ["prompt", "negative"])
@pytest.mark.parametrize(
    ("family", "name", "problem"),
    [
        ("SD1", "x,bag", "embedding:x,bag is not in models/embeddings"),
        ("SD1", "pe.v3", "embedding:pe.v3 is not in"),
        ("SD1", " a chart", r"embedding:a is not in .* write embedding\\:"),
        ("SD1", "../embeddings_elsewhere", "is not in"),
        ("SD1", "pe_broken", "cannot read its file"),
        ("SD1", "pe_odd", "cannot read embedding:pe_odd"),
        ("SD2", "pe", "not 40 wide"),
        ("SDXL", "pe", "not 48 wide"),
    ],
)
def test_one_that_the_host_would_drop_is_refused(tiny, label, family, name, problem):
    texts = {"prompt": "a boat", label: f"a\nb, embedding:{name}"}
    with pytest.raises(UserError, match=f"In the {label} at line 2, column 4 .*{problem}"):
        encode_composition(tiny(family).clip, **texts)
