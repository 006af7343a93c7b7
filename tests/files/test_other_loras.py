"""Other people's LoRAs are applied whole or refused, and bring their trigger and family."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from concept_discovery.formats.library import find_saved, load_concepts
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.concepts.editing import edit
from concept_discovery.kernels.errors import UserError

PATH = "mid_block.attentions.0.transformer_blocks.0.attn1"
NAME = f"lora_unet_{PATH.replace('.', '_')}_to_out_0"
TEXT, TEXT_NAME = "text_model.encoder.layers.3.self_attn", "text_model_encoder_layers_3_self_attn"
DOWN, UP = torch.arange(12.0).view(2, 6), torch.arange(10.0).view(5, 2)
PLAIN = {f"{NAME}.lora_down.weight": DOWN, f"{NAME}.lora_up.weight": UP}


def loaded(folder, tensors=PLAIN, metadata=None, **options):
    path = folder / "red fox.v2.safetensors"
    save_file({key: each.clone() for key, each in tensors.items()}, path, metadata)
    return load_concepts(path, **options)


@pytest.mark.parametrize(
    ("key", "parts", "name"),
    [
        (NAME + ".lora_{}.weight", "down up", NAME),
        (NAME.replace("lora_unet", "lycoris") + ".lora_{}.weight", "down up", NAME),
        (f"unet.{PATH}.to_out.0.lora_{{}}.weight", "A B", NAME),
        (f"base_model.model.{PATH}.to_out.0.lora_{{}}.default.weight", "A B", NAME),
        (f"unet.{PATH}.to_out.0.lora.{{}}.weight", "down up", NAME),
        (f"{PATH}.processor.to_out_lora.{{}}.weight", "down up", NAME),
        (
            f"text_encoder.{TEXT}.to_out_lora.{{}}.weight",
            "down up",
            f"lora_te_{TEXT_NAME}_out_proj",
        ),
        (
            f"text_encoder_2.{TEXT}.k_proj.lora_linear_layer.{{}}.weight",
            "down up",
            f"lora_te2_{TEXT_NAME}_k_proj",
        ),
    ],
)
def test_every_spelling_gives_kohyas_name(tmp_path, key, parts, name):
    tensors = dict(zip(map(key.format, parts.split()), (DOWN, UP), strict=True))
    (concept,) = loaded(tmp_path, tensors).concepts
    assert (concept.name, concept.vectors) == ("red_fox_v2", {})
    torch.testing.assert_close(dict(concept.lora.layers), {name: (DOWN, UP)})


def test_a_pickled_lora_is_the_same_and_alpha_and_strength_multiply(tmp_path):
    tensors = PLAIN | {f"{NAME}.alpha": torch.tensor(1)}
    torch.save(tensors, tmp_path / "a.bin")
    for found in (
        loaded(tmp_path, tensors, strength=-3),
        load_concepts(tmp_path / "a.bin", "", -3),
    ):
        down, up = found.concepts[0].lora.layers[NAME]
        assert (up @ down).equal(-1.5 * UP @ DOWN)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({f"{NAME}.dora_scale": UP}, "it is a DoRA"),
        ({f"{NAME}2.hada_w1_a": UP}, "it is a LoHa"),
        ({f"{NAME}2.lokr_w1": UP}, "it is a LoKr"),
        ({f"{NAME}.diff_b": UP}, "also changes whole weights"),
        ({"step": UP}, "it holds 'step'"),
        ({f"{NAME}2.lora_up.weight": UP}, "one of the two factors"),
        ({f"{NAME}.lora_up.weight": DOWN}, "not those of a linear or 2D layer"),
        ({f"{NAME}.lora_up.weight": UP / 0}, "NaN"),
        ({f"{NAME}.lora_up.weight": UP.long()}, "factors of torch.int64"),
        (
            {k.replace(NAME, "lora_unet_double_blocks_0_qkv"): v for k, v in PLAIN.items()},
            "not for",
        ),
        ({k.replace(NAME, "lora_te3_encoder_block_0"): v for k, v in PLAIN.items()}, "not for"),
        ({k.replace("lora_unet", "lycoris"): v for k, v in PLAIN.items()}, "twice"),
        ({"bundle_emb.a.emb": DOWN, "bundle_emb.b.emb": DOWN}, "several embeddings"),
    ],
)
def test_what_cannot_be_applied_exactly_is_refused_by_name(tmp_path, more, message):
    with pytest.raises(UserError, match=rf"'red fox\.v2\.safetensors'.*{message}"):
        loaded(tmp_path, PLAIN | more)


def test_the_trigger_is_typed_or_stated_or_the_tag_that_every_picture_had(tmp_path):
    def trigger(metadata, typed=""):
        return loaded(tmp_path, metadata=metadata, trigger=typed).concepts[0].trigger

    tags = {"5_a": {"smile": 2, " ohwx": 3}, "2_b": {"ohwx": 1, "smile": 1}}
    folders = {"5_a": {"img_count": 3}, "2_b": {"img_count": 1}}
    kohya = {"ss_tag_frequency": json.dumps(tags), "ss_dataset_dirs": json.dumps(folders)}
    stated = kohya | {"modelspec.trigger_phrase": "sks fox"}
    assert [trigger(stated, " a fox "), trigger(stated), trigger(kohya)] == [
        "a fox",
        "sks fox",
        "ohwx",
    ]
    assert trigger(None) == trigger(kohya | {"ss_tag_frequency": "[1"}) == ""


def test_an_embedding_that_is_bundled_or_named_gives_the_vectors(tmp_path):
    bundled = PLAIN | {"bundle_emb.fox.string_to_param.*": DOWN}
    assert loaded(tmp_path, bundled).concepts[0].vectors["l"].equal(DOWN)
    assert loaded(tmp_path, bundled, trigger="a fox").concepts[0].phrase[0] == "a fox"
    (root := tmp_path / "embeddings" / "deep").mkdir(parents=True)
    save_file({"emb_params": UP}, root / "fox.safetensors")
    (concept,) = loaded(tmp_path, trigger="embedding:fox", roots=[root.parent]).concepts
    assert concept.vectors["l"].equal(UP)


def test_the_metadata_gives_the_family_where_the_shapes_do_not(tmp_path):
    assert loaded(tmp_path, metadata={"ss_v2": "True"}).family == "SD2"
    assert loaded(tmp_path, metadata={"ss_base_model_version": "sdxl_base_v0-9"}).family == "SDXL"


def test_loras_merge_with_embeddings_whose_widths_still_have_to_agree(tmp_path):
    def embedding(width):
        return ConceptSet.without_pictures("SD1", Concept("e", {"l": torch.ones(1, width)}))

    merged = edit(lora := loaded(tmp_path), more=embedding(8))
    assert edit(merged, more=lora).names == ["red_fox_v2", "e", "red_fox_v2_2"]
    with pytest.raises(UserError, match=r"SD1 \(8 wide\).*SD1 \(4 wide\)"):
        edit(merged, more=embedding(4))


@pytest.mark.parametrize("name", ["lora:../a.safetensors", "lora:/etc/passwd", "lora:"])
def test_a_name_reaches_nothing_outside_the_loras_folders(tmp_path, name):
    save_file(PLAIN, tmp_path / "a.safetensors")
    (tmp_path / "loras").mkdir()
    with pytest.raises(UserError):
        find_saved(name, [tmp_path], [tmp_path / "loras"])


shapes = st.lists(st.sampled_from([0, 1, 2, 3]), max_size=4)
parts = st.sampled_from(["lora_down.weight", "lora_up.weight", "lora_mid.weight", "alpha"])


@given(st.dictionaries(parts, shapes, min_size=1))
def test_factors_of_any_shape_are_usable_or_refused(tmp_path_factory, shapes):
    tensors = PLAIN | {f"{NAME}.{part}": torch.ones(shape) for part, shape in shapes.items()}
    try:
        (concept,) = loaded(tmp_path_factory.getbasetemp(), tensors).concepts
    except UserError as error:
        assert "red fox" in str(error)
    else:
        down, up = concept.lora.layers[NAME]
        assert (up @ down.flatten(1)).numel()
