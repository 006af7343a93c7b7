"""Fuzzing: whatever a file holds, reading it gives something usable or an error with its name."""

import io
import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load, save

from concept_discovery.demo.host import PACK
from concept_discovery.formats.concept_sets import set_files
from concept_discovery.formats.embeddings import embedding_bytes
from concept_discovery.formats.library import load_concepts
from concept_discovery.formats.pictures import read_pictures
from concept_discovery.kernels.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore")
SET = (PACK / "tests" / "discovery" / "version_1.concepts").read_bytes()
HEADER = json.loads(
    json.loads(SET[8 : 8 + int.from_bytes(SET[:8], "little")])["__metadata__"]["concept_set"]
)
MANY = settings(max_examples=2 * settings.default.max_examples)

anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.sampled_from(["SD1", "c1", "look"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "role", "x"]), inner)
    ),
    max_leaves=5,
)
tensors = st.builds(
    lambda shape, value, dtype: torch.full(shape, value).to(dtype),
    st.lists(st.sampled_from([0, 1, 2, 3, 4, 6]), max_size=4),
    st.sampled_from([0.0, 1.0, -1.0, torch.nan, torch.inf]),
    st.sampled_from(
        [
            torch.float32,
            torch.float64,
            torch.bfloat16,
            torch.float8_e4m3fn,
            torch.uint8,
            torch.bool,
            torch.complex64,
        ]
    ),
)


@st.composite
def damaged(draw, content, within=None):
    data = bytearray(content)
    places = st.integers(0, min(len(data), within or len(data)) - 1)
    for at, removed, added in draw(
        st.lists(
            st.tuples(places, st.sampled_from([0, 1, 1, 1, 9]), st.binary(min_size=1, max_size=1)),
            max_size=3,
        )
    ):
        data[at : at + removed] = added
    return bytes(data[: draw(st.none() | st.none() | places)])


def pickled(content, **options):
    torch.save(content, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


def check(path, content):
    path.write_bytes(content)
    try:
        found = load_concepts(path)
    except UserError as error:
        assert path.name in str(error)
        return
    assert found.weights.shape == (len(found.pictures), len(set(found.names)))
    assert found.weights.isfinite().all()
    for concept in found.concepts:
        for vectors in concept.vectors.values():
            assert (vectors.dtype, vectors.ndim, vectors.layout) == (
                torch.float32,
                2,
                torch.strided,
            )
            assert vectors.numel() and vectors.isfinite().all()
    for each in found.concepts + found.pictures:
        assert each.thumbnail is None or (each.thumbnail.dtype, each.thumbnail.shape) == (
            torch.uint8,
            (3, 128, 128),
        )
    (again := path.with_name("again.concepts")).write_bytes(set_files(found)[".concepts"])
    assert load_concepts(again).names == found.names


@MANY
@given(damaged(SET, within=1200))
def test_a_set_with_damaged_bytes(folder, content):
    check(folder / "a.concepts", content)


@MANY
@given(st.dictionaries(st.sampled_from(list(HEADER)), anything, min_size=1, max_size=2))
def test_a_set_with_anything_in_its_header(folder, change):
    check(folder / "a.concepts", save(load(SET), {"concept_set": json.dumps(HEADER | change)}))


@MANY
@given(st.sampled_from(sorted(load(SET))), tensors)
def test_a_set_with_any_tensor_in_any_place(folder, name, tensor):
    check(
        folder / "a.concepts", save(load(SET) | {name: tensor}, {"concept_set": json.dumps(HEADER)})
    )


VECTORS = {"l": torch.ones(2, 4), "g": torch.ones(2, 6)}
EMBEDDINGS = {
    "ours.safetensors": embedding_bytes("SDXL", VECTORS),
    "zipped.pt": pickled({"string_to_param": {"*": torch.nn.Parameter(VECTORS["l"])}, "step": 5}),
    "plain.bin": pickled({"<toy>": VECTORS["l"]}, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("name", EMBEDDINGS)
@MANY
@given(st.data())
def test_an_embedding_with_damaged_bytes(folder, name, data):
    check(folder / name, data.draw(damaged(EMBEDDINGS[name])))


@MANY
@given(
    st.recursive(
        tensors
        | anything
        | st.sampled_from([torch.ones(2, 4).to_sparse(), torch.ones(2, 4, device="meta")]),
        lambda inner: st.dictionaries(
            st.sampled_from(["string_to_param", "clip_l", "clip_g", 1]), inner, max_size=2
        ),
        max_leaves=3,
    )
)
def test_an_embedding_that_holds_anything(folder, content):
    check(folder / "a.pt", pickled(content))


@pytest.mark.parametrize("kind", ["BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP"])
@given(st.data())
def test_a_picture_with_damaged_bytes(folder, kind, data):
    Image.radial_gradient("L").resize((24, 16)).convert("RGB").save(buffer := io.BytesIO(), kind)
    (path := folder / "a.png").write_bytes(data.draw(damaged(buffer.getvalue(), within=200)))
    try:
        (picture,) = read_pictures([path], 32)
    except UserError as error:
        assert path.name in str(error)
    else:
        assert len(picture) == 3
        assert 0 <= picture.min() <= picture.max() <= 1
