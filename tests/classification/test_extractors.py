import gc
import json
import pickle
import shutil
import weakref

import comfy.clip_vision
import comfy.model_management
import open_clip
import pytest
import timm
import torch
import torchvision
from comfy.model_management import VRAMState
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import load_file, save_file
from second_device import CPU, DEVICE, second_device, tolerance
from torchvision.transforms.functional import to_pil_image

from concept_discovery.backends.comfy.clip_vision import managed_vision, ordinary_copy
from concept_discovery.backends.resident import Resident
from concept_discovery.demo.families import randomise
from concept_discovery.demo.training.clip import FOLDER as DEMO_CLIP
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.features import extract
from concept_discovery.networks.extractors import EXTRACTORS, load_extractor, vgg
from concept_discovery.nodes.classification.features import ConceptFeatures

RESNET = "timm/resnet18.a1_in1k"
ROUNDING = {"atol": tolerance(1e-5), "rtol": 0}
TINY_VISION = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "hidden_act": "gelu",
    "num_channels": 3,
    "patch_size": 14,
    "image_size": 56,
    "layer_norm_eps": 1e-6,
    "use_swiglu_ffn": False,
}


def noise(*shape):
    """Values that bytes can hold, so that other libraries see the same picture."""
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0)) / 255


@pytest.fixture(scope="module")
def folder(data):
    """The host's folder for extractors, with the demo CLIP in it."""
    folder = data / "models" / "feature_extractors"
    shutil.copytree(DEMO_CLIP, folder / DEMO_CLIP.name, dirs_exist_ok=True)
    return folder


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))


@torch.inference_mode()
def host_vision(tmp_path, **config):
    (tmp_path / "vision.json").write_text(json.dumps(TINY_VISION | config))
    vision = comfy.clip_vision.ClipVisionModel(str(tmp_path / "vision.json"))
    randomise(vision.model, seed=0)
    return vision


@torch.inference_mode()
def gradient_in_a_node(features):
    with features.loaded() as extractor:
        pictures = noise(2, 3, 70, 90).requires_grad_()
        found = extractor(pictures)
        assert found.ndim == 2
        (found * noise(*found.shape)).sum().backward()
    return pictures.grad


@pytest.mark.parametrize(
    "inputs",
    [
        {"extractor": "pixels"},
        {"extractor": "colour"},
        {"extractor": "edges"},
        {"extractor": "dinov2-small"},
        {"extractor": "open_clip/demo-clip"},
        {"extractor": "pixels", "other_model": RESNET},
        {"extractor": RESNET, "layer": "bn1, layer2", "grid": 0},
    ],
    ids=lambda inputs: " ".join(map(str, inputs.values())),
)
def test_every_extractor_passes_gradients_inside_the_host(folder, inputs):
    with torch.inference_mode():
        (features,) = ConceptFeatures.execute(**inputs).args
    gradient = gradient_in_a_node(features)
    assert gradient.isfinite().all()
    assert (gradient.flatten(1).norm(dim=1) > 0).all()


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "clip_vision_model", "projection_dim": 16},
        {"model_type": "siglip_vision_model", "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
        {"model_type": "dinov2", "image_size": 518},
    ],
    ids=lambda config: config["model_type"],
)
def test_clip_vision_agrees_with_the_host_and_passes_gradients(tmp_path, config):
    vision = host_vision(tmp_path, **config)
    picture = noise(1, 3, vision.image_size, vision.image_size)
    with torch.inference_mode():
        (features,) = ConceptFeatures.execute("pixels", clip_vision=vision).args
        ours = extract(features, picture)
        theirs = vision.encode_image(picture.movedim(1, -1)).image_embeds
    torch.testing.assert_close(ours, theirs.mean(1) if theirs.ndim == 3 else theirs)
    assert gradient_in_a_node(features).norm() > 0


def test_the_copy_for_paging_hosts_gives_the_same_features(tmp_path):
    vision = host_vision(tmp_path, model_type="clip_vision_model", projection_dim=16)
    if not hasattr(vision.patcher, "is_dynamic"):
        pytest.skip("this host does not page weights")
    with torch.inference_mode():
        copy, shared = ordinary_copy(vision), managed_vision(vision)
    torch.testing.assert_close(gradient_in_a_node(copy), gradient_in_a_node(shared))


@pytest.mark.parametrize("state", [VRAMState.LOW_VRAM, VRAMState.NO_VRAM], ids=lambda s: s.name)
@pytest.mark.parametrize("name", ["dinov2-small", "open_clip/demo-clip", RESNET])
@torch.inference_mode()
def test_an_extractor_is_whole_on_the_device_however_the_host_saves_memory(folder, name, state):
    pictures = noise(1, 3, 32, 32)
    expected = extract(*ConceptFeatures.execute(name).args, pictures)
    with second_device(vram_state=state):
        (features,) = ConceptFeatures.execute(name).args
        for _ in range(2):
            torch.testing.assert_close(extract(features, pictures), expected, **ROUNDING)
            assert {weight.device for weight in features.network.parameters()} == {DEVICE}
            features.patcher.partially_unload(CPU, features.patcher.model_size() // 2)


@pytest.mark.parametrize("state", [VRAMState.LOW_VRAM, VRAMState.NO_VRAM], ids=lambda s: s.name)
@torch.inference_mode()
def test_clip_vision_runs_on_the_device_where_the_host_keeps_its_own_on_the_cpu(tmp_path, state):
    vision = host_vision(tmp_path, model_type="clip_vision_model", projection_dim=16)
    picture = noise(1, 3, vision.image_size, vision.image_size)
    with second_device(vram_state=state):
        features = managed_vision(vision)
        ours = extract(features, picture)
        assert {features.device, *(w.device for w in features.network.parameters())} == {DEVICE}
        theirs = vision.encode_image(picture.movedim(1, -1)).image_embeds
        torch.testing.assert_close(ours, theirs, **ROUNDING)


def test_the_host_loads_and_frees_an_extractor(folder):
    with torch.inference_mode():
        (features,) = ConceptFeatures.execute("open_clip/demo-clip").args
        assert features.patcher not in comfy.model_management.loaded_models()
        extract(features, noise(1, 3, 32, 32))
        assert features.patcher in comfy.model_management.loaded_models()
        comfy.model_management.unload_all_models()
        assert features.patcher not in comfy.model_management.loaded_models()
    network = weakref.ref(features.network)
    del features
    gc.collect()
    assert network() is None


def test_edges_follow_outlines_and_have_a_slope_on_a_flat_picture():
    edges, picture = load_extractor("edges"), torch.zeros(1, 3, 64, 64)
    picture[..., 32:] = 1
    strength = edges(picture).view(32, 32)
    assert strength[:, 15:17].min() > 0.4
    assert strength[:, :15].max() < 0.01
    torch.testing.assert_close(edges(1 - picture), edges(picture))
    assert torch.autograd.grad(edges(picture.requires_grad_()).sum(), picture)[0].isfinite().all()


def test_timm_layers_are_timms_own_features_after_its_own_preprocessing():
    picture = noise(1, 3, 224, 224)
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True).eval()
    config = timm.data.resolve_model_data_config(reference) | {"crop_pct": 1.0}
    with torch.no_grad():
        maps = reference(timm.data.create_transform(**config)(to_pil_image(picture[0]))[None])
    torch.testing.assert_close(load_extractor(RESNET)(picture), maps[4].mean((2, 3)))
    whole = load_extractor(RESNET, "layer3;layer1", grid=0)(picture)
    torch.testing.assert_close(whole, torch.cat([maps[3].flatten(1), maps[1].flatten(1)], dim=1))


def test_a_transformers_layer_is_read_as_a_map_of_its_patches(tmp_path):
    model = timm.create_model("test_vit").eval()
    save_file(model.state_dict(), tmp_path / "vit.safetensors")
    extractor = load_extractor("timm/test_vit", "blocks.1", 0, tmp_path / "vit.safetensors")
    picture = noise(1, 3, extractor.size, extractor.size)
    (expected,) = model.forward_intermediates(
        extractor.prepared(picture), indices=[1], intermediates_only=True
    )
    torch.testing.assert_close(extractor(picture), expected.flatten(1))


def test_a_places365_checkpoint_loads_from_the_hosts_folder(folder):
    model = torchvision.models.resnet18(num_classes=365).eval()
    saved = {f"module.{k}": v for k, v in model.state_dict().items() if "tracked" not in k}
    file = folder / "resnet18_places365.pth.tar"
    torch.save({"epoch": 1, "state_dict": saved}, file, _use_new_zipfile_serialization=False)
    (features,) = ConceptFeatures.execute(RESNET, weights=file.name).args
    model.fc, picture = torch.nn.Identity(), noise(1, 3, 224, 224)
    expected = model(features.network.prepared(picture))
    torch.testing.assert_close(extract(features, picture), expected)
    with pytest.raises(UserError, match="do not name ImageNet's classes"):
        features.network.class_index("tench")


@pytest.mark.parametrize("layout", ["torchvision", "features_N", "convN_M"])
def test_every_vgg_layout_puts_each_weight_in_its_own_layer(layout):
    with torch.device("meta"):
        theirs, ours = torchvision.models.vgg16(), timm.create_model("vgg16", num_classes=0)
    layers = [key.removesuffix(".bias") for key in theirs.state_dict() if key.endswith("bias")]
    oxford = [f"conv{b}_{i}" for b, n in enumerate((2, 2, 3, 3, 3), 1) for i in range(1, n + 1)]
    names = {
        "torchvision": layers,
        "features_N": [layer.replace(".", "_") for layer in layers],
        "convN_M": [*oxford, "fc6", "fc7", "fc8"],
    }[layout]
    weights = {
        f"{name}.{kind}": torch.tensor(place).expand(theirs.get_parameter(f"{layer}.{kind}").shape)
        for place, (name, layer) in enumerate(zip(names, layers, strict=True))
        for kind in ("weight", "bias")
    }
    renamed = vgg.in_timm_layout(dict(sorted(weights.items())), ours)
    for index, (key, weight) in enumerate(ours.state_dict().items()):
        assert renamed[key].shape == weight.shape
        assert renamed[key][(0,) * weight.ndim] == index // 2


def test_weights_of_a_deeper_network_are_refused(tmp_path):
    save_file(timm.create_model("resnet34").state_dict(), tmp_path / "deep.safetensors")
    with pytest.raises(UserError, match=r"deep\.safetensors.*does not hold weights.*also has"):
        load_extractor(RESNET, weights=tmp_path / "deep.safetensors")


def test_a_weights_file_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "trap.pth").write_bytes(pickle.dumps(Trap(), protocol=2))
    for name in ("timm/test_vit", "open_clip/demo-clip", "dinov2-small"):
        with pytest.raises(UserError, match=r"trap\.pth"):
            load_extractor(name, weights=tmp_path / "trap.pth", roots=[DEMO_CLIP.parent])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("dinov2-small", "facebook/dinov2-small"),
        (RESNET, RESNET),
        ("open_clip/ViT-B-32/laion2b_s34b_b79k", "laion/CLIP-ViT-B-32-laion2B-s34B-b79K"),
    ],
)
def test_a_failed_download_says_what_to_get_and_where_to_put_it(
    offline, tmp_path, name, repository
):
    with pytest.raises(UserError, match="Could not download") as error:
        load_extractor(name, roots=[tmp_path])
    assert f"'{repository}'" in str(error.value)
    assert str(tmp_path / f"{name.replace('/', '-')}.safetensors") in str(error.value)


def test_a_tokenizer_that_cannot_be_had_is_not_blamed_on_the_weights(offline, tmp_path):
    (tmp_path / "open_clip-ViT-B-16-SigLIP-webli.safetensors").touch()
    with pytest.raises(UserError, match=r"the tokenizer of .*'timm/ViT-B-16-SigLIP'.*Go online"):
        load_extractor("open_clip/ViT-B-16-SigLIP/webli", roots=[tmp_path])

    config = shutil.copytree(DEMO_CLIP, tmp_path / "own") / "open_clip_config.json"
    settings = json.loads(config.read_text())
    settings["model_cfg"]["text_cfg"]["hf_tokenizer_name"] = "timm/ViT-B-16-SigLIP"
    config.write_text(json.dumps(settings))
    with pytest.raises(UserError, match=r"the tokenizer of open_clip/own.*Put them in .*own"):
        load_extractor("open_clip/own", roots=[tmp_path])


@pytest.mark.parametrize(
    ("name", "repository"), [("dinov2-small", "facebook/dinov2-small"), (RESNET, RESNET)]
)
def test_a_file_put_there_by_hand_replaces_the_download(request, tmp_path, name, repository):
    picture = noise(1, 3, 64, 64)
    expected = load_extractor(name)(picture)
    file = tmp_path / f"{name.replace('/', '-')}.safetensors"
    shutil.copy(hf_hub_download(repository, "model.safetensors"), file)
    request.getfixturevalue("offline")
    torch.testing.assert_close(load_extractor(name, roots=[tmp_path])(picture), expected)


@pytest.mark.parametrize("published", [False, True])
def test_open_clip_agrees_with_its_own_preprocessing_and_full_length_texts(
    monkeypatch, offline, tmp_path, published
):
    name, root = "open_clip/demo-clip", DEMO_CLIP.parent
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{DEMO_CLIP}")
    if published:  # the demo model, entered in open_clip's own list of pretrained ones
        config = json.loads((DEMO_CLIP / "open_clip_config.json").read_text())
        entry = {"demo": {"url": "", "hf_hub": "", **config["preprocess_cfg"]}}
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config["model_cfg"])
        monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", entry)
        name, root = "open_clip/Tiny/demo", tmp_path
        weights = load_file(DEMO_CLIP / "open_clip_model.safetensors")
        save_file(weights, root / "open_clip-Tiny-demo.safetensors")
    ours, picture = load_extractor(name, roots=[root]), noise(3, 32, 32)
    texts = ["a photo of a sneaker", "bag", "a close-up photo of a great white shark"]
    with torch.no_grad():
        seen = model.eval().encode_image(preprocess(to_pil_image(picture))[None], normalize=True)
        read = model.encode_text(open_clip.tokenize(texts, 16), normalize=True)
    torch.testing.assert_close(extract(Resident(ours), [picture]), seen)
    torch.testing.assert_close(ours.encode_texts(texts), read)
    assert ours.threshold is None


def test_an_open_clip_folder_without_weights_is_refused(tmp_path):
    shutil.copytree(DEMO_CLIP, tmp_path / "half", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(UserError, match="'half' does not hold weights"):
        load_extractor("open_clip/half", roots=[tmp_path])


def test_every_listed_network_is_one_that_its_library_publishes():
    published = {f"timm/{name}" for name in timm.list_pretrained()}
    published |= {f"open_clip/{model}/{tag}" for model, tag in open_clip.list_pretrained()}
    assert {name for name in EXTRACTORS if "/" in name} <= published


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"other_model": "resnet"}, "no extractor 'resnet'"),
        ({"other_model": "timm/local-dir:../elsewhere"}, "timm has no pretrained model"),
        ({"other_model": "open_clip/ViT-B-32/../file.pt"}, "Its tags are openai"),
        ({"other_model": RESNET, "layer": "layer9"}, "no layer 'layer9'.*layer4"),
        ({"layer": "layer1"}, "Only timm models"),
        ({"other_model": RESNET, "weights": "../checkpoints/a.pth"}, "There is no file"),
    ],
)
def test_bad_choices_say_what_to_change(folder, inputs, message):
    with pytest.raises(UserError, match=message):
        ConceptFeatures.execute("pixels", **inputs)


def test_loading_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    load_extractor("open_clip/demo-clip", roots=[DEMO_CLIP.parent])
    assert torch.equal(before, torch.get_rng_state())
