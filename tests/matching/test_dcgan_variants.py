import shutil

import folder_paths
import pytest
import torch
import torch.nn.functional as F
from gan_checkpoints import load, write
from seeded import normal
from torch import nn

from concept_discovery.backends.comfy.managed import Managed
from concept_discovery.demo.training.gan import WEIGHTS
from concept_discovery.formats.latents import read_latents, write_latents
from concept_discovery.kernels.errors import UserError
from concept_discovery.networks.extractors import load_extractor
from concept_discovery.nodes.matching.gans import Generate, Interpolate, LoadGAN
from concept_discovery.nodes.matching.match import LatentMatch


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        yield


def generator(inputs, *ending):
    return nn.Sequential(
        *(nn.ConvTranspose2d(inputs, 256, 4), nn.BatchNorm2d(256), nn.ReLU()),
        *(nn.ConvTranspose2d(256, 6, 4, 2, 1), nn.BatchNorm2d(6), nn.ReLU()),
        *(ending or [nn.ConvTranspose2d(6, 3, 4, 2, 1)]),
        nn.Tanh(),
    )


def saved(main, folder):
    torch.save(main.state_dict(prefix="main."), folder / "gan.pth")
    return folder / "gan.pth"


def with_statistics(latent, classes, prior=torch.randn):
    """The first batch norm has seen what it would in training."""
    main = generator(latent + classes)
    for _ in range(100):
        one_hot = (
            torch.eye(classes)[torch.randint(classes, (64,))] if classes else torch.empty(64, 0)
        )
        main[:2](torch.cat([prior(64, latent), one_hot], 1)[:, :, None, None])
    return main.eval()


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("side", [1, 3])
@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.parametrize("unnormalised", [False, True])
def test_any_ending_draws_what_torchs_layers_draw(kind, side, channels, unnormalised, tmp_path):
    before = [nn.ConvTranspose2d(6, 6, 4, 2, 1), nn.ReLU()] if unnormalised else []
    main, z = generator(7, *before, kind(6, channels, side, 1, side // 2)), normal("z", (8, 7))
    main(z[:, :, None, None])  # moves the running statistics
    expected = main.eval()(z[:, :, None, None]) / 2 + 0.5
    if channels == 4:
        expected = torch.ones(()).lerp(expected[:, :3], expected[:, 3:])
    torch.testing.assert_close(load(saved(main, tmp_path))(z), expected.expand(-1, 3, -1, -1))


def test_an_inner_layer_whose_stride_is_unknown_is_refused(tmp_path):
    inner = nn.ConvTranspose2d(6, 5, 3, 2, 1), nn.BatchNorm2d(5), nn.ReLU()
    with pytest.raises(UserError, match="stride of its 3 x 3"):
        load(saved(generator(7, *inner, nn.Conv2d(5, 3, 1)), tmp_path))


def test_a_conditional_dcgan_gets_its_class_after_the_latent(tmp_path):
    main, z = with_statistics(12, 3), normal("z", (2, 12))
    gan = load(saved(main, tmp_path), classes=3)
    assert (gan.z_size, gan.classes, gan.likely_classes) == (12, 3, 0)
    for label in range(3):
        given = torch.cat([z, F.one_hot(torch.tensor([label] * 2), 3)], 1)
        torch.testing.assert_close(gan(z, label), main(given[:, :, None, None]) / 2 + 0.5)


@pytest.mark.parametrize(("latent", "classes"), [(100, 10), (90, 10), (100, 2), (110, 0), (37, 0)])
def test_the_batch_norm_gives_away_the_classes(latent, classes, tmp_path):
    assert load(saved(with_statistics(latent, classes), tmp_path)).likely_classes == classes


def test_a_uniform_prior_is_not_taken_for_classes(tmp_path):
    main = with_statistics(110, 0, lambda *shape: 2 * torch.rand(shape) - 1)
    assert load(saved(main, tmp_path)).likely_classes == 0


@pytest.mark.parametrize(("inputs", "classes"), [(110, 10), (100, 0), (128, 0)])
def test_without_such_a_record_an_unusual_size_does(inputs, classes, tmp_path):
    main = generator(inputs)
    assert load(saved(main, tmp_path)).likely_classes == classes


def test_trained_dcgans_without_classes_get_no_warning(samples):
    for path in (WEIGHTS, samples / "gans" / "dcgan_faces64.pth"):
        assert load(path).likely_classes == 0


def test_classes_that_cannot_be_right_are_refused(tmp_path):
    with pytest.raises(UserError, match="32 inputs are too few for 32 classes"):
        load(WEIGHTS, classes=32)
    with pytest.raises(UserError, match="Set `classes` to 0"):
        load(write("stylegan2-ada", tmp_path / "gan"), classes=4)


def test_the_node_warns_until_it_is_told_the_classes(tmp_path, monkeypatch, caplog):
    saved(with_statistics(100, 10), tmp_path)
    shutil.copy(WEIGHTS, tmp_path / "plain.pth")
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "gan", ([str(tmp_path)], set()))
    assert "set `classes` to 10" in LoadGAN.execute("gan.pth").ui["summary"][0]
    assert "set `classes` to 10" in caplog.text
    assert LoadGAN.execute("plain.pth").ui["summary"] == ["DCGAN, 32 x 32 px"]
    told = LoadGAN.execute("gan.pth", classes=10)
    assert told.ui["summary"] == ["DCGAN, 16 x 16 px, 10 classes"]
    first, last = (Generate.execute(told[0], 1, 0, label=label)[0] for label in (0, 9))
    assert not torch.equal(first, last)


def test_the_class_survives_a_match_a_file_and_a_walk(tmp_path):
    path = saved(with_statistics(12, 3), tmp_path)
    gan, pixels = Managed(load(path, classes=3)), Managed(load_extractor("pixels"))
    inputs = {"gan": gan, "features": pixels, "images": Generate.execute(gan, 2, 5, label=2)[0]}
    inputs |= {"count": 2, "weights": "", "steps": 2, "seed": 0, "pool": 8, "label": 2}
    pictures, latents, *_ = LatentMatch.execute(**{k: [v] for k, v in inputs.items()}).args
    stored = read_latents(write_latents(latents, tmp_path, "found"))
    assert stored.label == 2
    torch.testing.assert_close(Generate.execute(gan, 1, 0, stored)[0], pictures)
    torch.testing.assert_close(Interpolate.execute(gan, stored, 3)[0][::2], pictures)
    with pytest.raises(UserError, match="with the same `classes`"):
        Generate.execute(Managed(load(path)), 1, 0, stored)
