"""Embeddings and checkpoints in the layouts that trainers write, with what they keep beside."""

import argparse
import collections
import datetime
import enum
from pathlib import PurePosixPath

import comfy.sd1_clip
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from concept_discovery.demo.host import PACK
from concept_discovery.formats.gans import read_gan
from concept_discovery.formats.library import find_saved, load_concepts, save_concepts
from concept_discovery.kernels.errors import UserError

L, H, G = (torch.arange(2.0 * width).view(2, width) for width in (768, 1024, 1280))
DCGAN = PACK / "demo" / "weights" / "dcgan_garments.pth"


class Phase(enum.Enum):
    TRAINING = 1


class EasyDict(dict):
    pass


class Logger:
    def __init__(self):
        self.lines = ["started"]


class WritesMarker:
    def __init__(self, marker):
        self.marker = str(marker)

    def __reduce__(self):
        return open, (self.marker, "w")


BESIDE_THE_WEIGHTS = {
    "numpy scalars": [np.float64(0.5), np.float32(0.5), np.int64(3), np.bool_(True), np.str_("a")],
    "numpy arrays": [np.ones(3), np.zeros(0), np.random.RandomState(0).get_state()],
    "settings": [argparse.Namespace(out=PurePosixPath("a"), steps=range(3)), EasyDict(lr=0.1)],
    "history": [collections.defaultdict(list, loss=[1.0]), collections.deque([1.0, 2.0], 5)],
    "others": [datetime.datetime(2020, 1, 1), {Phase.TRAINING: Logger()}, frozenset("a")],
}


def loaded(path):
    found = load_concepts(find_saved(path.name, [path.parent]))
    return found.family, found.concepts[0].vectors


@pytest.mark.parametrize("suffix", [".safetensors", ".pti", ".pt", ".bin"])
@pytest.mark.parametrize("save", [save_file, torch.save])
@pytest.mark.parametrize(
    "keys", [("text_encoders_0", "text_encoders_1"), ("emb", "emb2"), ("te2", "te1")], ids="+".join
)
def test_an_sdxl_pair_is_read_under_any_keys_and_suffix(tmp_path, keys, save, suffix):
    save({keys[0]: L.half(), keys[1]: G}, path := tmp_path / f"a{suffix}")
    family, vectors = loaded(path)
    assert family == "SDXL"
    torch.testing.assert_close(vectors, {"l": L.half().float(), "g": G})


def test_a_pair_that_the_host_misreads_is_saved_as_one_that_it_reads(tmp_path):
    save_file({"text_encoders_0": L, "text_encoders_1": G}, tmp_path / "a.pti")
    (stem,) = save_concepts(load_concepts(tmp_path / "a.pti"), "b", [tmp_path]).embeddings.values()
    assert comfy.sd1_clip.load_embed(stem, str(tmp_path), 768, "clip_l").equal(L)
    assert comfy.sd1_clip.load_embed(stem, str(tmp_path), 1280, "clip_g").equal(G)


@pytest.mark.parametrize(
    ("content", "family", "vectors"),
    [
        (L, "SD1", {"l": L}),
        (torch.nn.Parameter(H[0].clone()), "SD2", {"h": H[:1]}),
        ({"<toy>": L, "step": torch.tensor(500)}, "SD1", {"l": L}),
        ({"string_to_param": {"*": {"clip_g": G, "clip_l": L}}}, "SDXL", {"l": L, "g": G}),
        ([{"<toy>": L}, {"<toy>": G}], "SDXL", {"l": L, "g": G}),
    ],
    ids=["bare", "a bare parameter", "beside a count", "nested", "a list"],
)
def test_other_layouts_of_an_embedding(tmp_path, content, family, vectors):
    torch.save(content, tmp_path / "a.pt")
    assert loaded(tmp_path / "a.pt")[0] == family
    torch.testing.assert_close(loaded(tmp_path / "a.pt")[1], vectors)


@pytest.mark.parametrize(
    "content",
    [{"emb": L, "emb2": L + 1}, {"a": L, "b": H}, {"a": L, "b": G, "c": G + 1}, [L, L + 1]],
    ids=["one width", "two families", "three", "a list"],
)
def test_what_is_no_sdxl_pair_is_not_cut_down_to_one(tmp_path, content):
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(UserError, match=rf"a\.pt.*holds {len(content)} tensors"):
        loaded(tmp_path / "a.pt")


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("extra", BESIDE_THE_WEIGHTS)
def test_what_a_trainer_saved_beside_the_weights_is_passed_over(tmp_path, extra, zipped):
    expected = read_gan(DCGAN).tensors
    beside, layout = {"log": BESIDE_THE_WEIGHTS[extra]}, {"_use_new_zipfile_serialization": zipped}
    torch.save({**beside, "netG": expected}, tmp_path / "gan.pth", **layout)
    torch.save({**beside, "string_to_param": {"*": L}}, tmp_path / "a.pt", **layout)
    torch.testing.assert_close(read_gan(tmp_path / "gan.pth").tensors, expected)
    assert loaded(tmp_path / "a.pt")[1]["l"].equal(L)


def test_nothing_beside_the_weights_runs_even_if_another_pack_allowed_it(tmp_path):
    marker = tmp_path / "marker"
    torch.save({"<toy>": L, "hook": WritesMarker(marker)}, path := tmp_path / "a.pt")
    with torch.serialization.safe_globals([(open, "io.open"), (open, "_io.open")]):
        allowed = set(torch.serialization.get_safe_globals())
        assert loaded(path)[1]["l"].equal(L)
        assert not marker.exists()
        assert set(torch.serialization.get_safe_globals()) == allowed
        torch.load(path, weights_only=True)["hook"].close()
    assert marker.exists(), "torch's own reader does run it"
