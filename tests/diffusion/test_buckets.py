"""Pictures go whole into buckets, and SDXL is told where each came from."""

import math
from functools import cache

import pytest
import torch
from comfy_extras.nodes_clip_sdxl import CLIPTextEncodeSDXL
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.diffusers.diffusion import DiffusersBackend
from concept_discovery.backends.live_tensors import usage_of
from concept_discovery.backends.memory import Plan
from concept_discovery.demo.families import random_checkpoint
from concept_discovery.demo.to_diffusers import to_diffusers
from concept_discovery.formats.picture_files import PictureFiles
from concept_discovery.kernels.diffusion.backend import Conditioning
from concept_discovery.kernels.diffusion.buckets import Bucket, by_shape, encode, nearest_bucket
from concept_discovery.kernels.diffusion.denoiser import Denoiser, add_noise
from concept_discovery.kernels.pictures import squares

MODELS = st.sampled_from([(64, 8), (72, 8), (256, 32), (512, 64), (520, 64), (1024, 64)])
SIDES = st.integers(1, 20_000)


@cache
def sdxl():
    return random_checkpoint("SDXL")


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@given(SIDES, SIDES, MODELS)
def test_a_bucket_fits_the_model_and_cuts_off_less_than_a_step(height, width, model):
    resolution, multiple = model
    size = nearest_bucket((height, width), *model)
    assert size == (resolution, resolution) or not any(side % multiple for side in size)
    assert resolution**2 / 4 <= math.prod(size) <= resolution**2
    assert nearest_bucket((width, height), *model) == size[::-1] or height == width
    if max(height, width) / min(height, width) <= (resolution / multiple) ** 2:
        assert 2 * max(Bucket((height, width), size).corner) <= multiple


@given(SIDES, MODELS)
def test_a_square_keeps_the_models_own_size(side, model):
    assert nearest_bucket((side, side), *model) == (model[0], model[0])


@pytest.mark.parametrize(
    ("shape", "resolution", "size"),
    [
        ((3000, 2000), 512, (576, 384)),
        ((1080, 1920), 1024, (768, 1344)),  # one of SDXL's own
        ((1000, 1020), 512, (512, 512)),
        ((1000, 10_000), 512, (128, 1280)),
        ((64, 192), 64, (32, 96)),
    ],
)
def test_common_shapes_get_the_buckets_that_one_would_choose(demo, shape, resolution, size):
    multiple = ComfyBackend(*demo, resolution).side_multiple
    assert nearest_bucket(shape, resolution, multiple) == size


def test_a_place_in_the_picture_is_the_same_place_in_its_bucket_and_back():
    bucket, ramp = Bucket((1000, 400), (80, 40)), ((torch.arange(1000) + 0.5) / 1000)
    assert bucket.corner == (10, 0)
    inside = bucket.fit(ramp[None, :, None].expand(1, -1, 400))
    torch.testing.assert_close(inside[0, :, 0], ramp[105:900:10], atol=2e-3, rtol=0)
    whole = bucket.extend(inside)
    assert whole.shape == (1, 100, 40)
    torch.testing.assert_close(whole[0, :, 0], ramp[5::10].clamp(0.105, 0.895), atol=2e-3, rtol=0)


def test_mixed_shapes_keep_their_order_and_squares_are_encoded_as_they_are(demo):
    backend, shapes = ComfyBackend(*demo), [(90, 90), (40, 120), (64, 64), (120, 40), (50, 150)]
    pictures = [noise(3, *shape) for shape in shapes]
    latents = encode(backend, pictures)
    assert [latent.bucket.original for latent in latents] == shapes
    assert by_shape(latents) == [[0, 2], [1, 4], [3]]
    alone = backend.encode_pictures(squares(pictures[:3:2], 64))
    assert torch.stack([latents[0].values, latents[2].values]).equal(alone)


def test_a_file_that_is_shrunk_and_turned_on_reading_keeps_its_true_size(demo, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (900, 600)).save(tmp_path / "portrait.jpg", exif=exif)
    files = PictureFiles(tmp_path)
    (latent,) = encode(ComfyBackend(*demo), files.read([0], 64), files.sizes([0]))
    assert latent.bucket == Bucket((900, 600), (72, 48))


def passes_of(backend):
    """Three photos of one bucket, in micro-batches of two."""
    originals = [(2900, 2000), (750, 500), (155, 100)]
    latents = encode(backend, [noise(3, 72, 48)] * 3, originals)
    noised = add_noise(backend, latents, noise(3, *latents[0].shape), torch.zeros(3))
    assert noised.sizes.tolist() == [
        [2900, 2000, 0, 1, 72, 48],
        [750, 500, 0, 0, 72, 48],
        [155, 100, 1, 0, 72, 48],
    ]
    with backend.loaded_as(False, Plan(passes=2)):
        text, rows = backend.encode_prompts([["a bag"]]), torch.zeros(3, dtype=torch.long)
        told, untold = (
            Denoiser(backend).predict(noised.noisy, noised.sigma, text, rows, sizes).cpu()
            for sizes in (noised.sizes, None)
        )
    assert (told - untold).flatten(1).abs().amax(1).min() > 0.01
    return noised, told


def test_sdxl_is_told_each_rows_size_and_crop_as_the_hosts_own_conditioning_tells_it():
    backend = ComfyBackend(*sdxl(), 64)
    noised, ours = passes_of(backend)
    for row, (height, width, top, left, tall, wide) in enumerate(noised.sizes.tolist()):
        with torch.inference_mode():
            (((text, extra),),) = CLIPTextEncodeSDXL.execute(
                backend.clip, width, height, left, top, wide, tall, "a bag", "a bag"
            ).args
        with backend.loaded(gradients=False):
            x, sigma, model = noised.noisy[row, None], noised.sigma[row, None], backend.model.model
            denoised = model.apply_model(x, sigma, c_crossattn=text, y=model.encode_adm(**extra))
        torch.testing.assert_close(ours[row], ((x - denoised) / sigma)[0].cpu(), atol=1e-4, rtol=0)


def test_sdxl_is_told_each_rows_size_and_crop_as_diffusers_own_pipeline_tells_it():
    pipeline, given = to_diffusers(sdxl()), []
    with pipeline.unet.register_forward_pre_hook(
        lambda _, __, named: given.append(named["added_cond_kwargs"]["time_ids"]), with_kwargs=True
    ):
        noised, theirs = passes_of(DiffusersBackend(pipeline, resolution=64))
    width = pipeline.text_encoder_2.config.projection_dim
    own = [
        pipeline._get_add_time_ids(*map(tuple, row), torch.float32, width)
        for row in noised.sizes.view(-1, 3, 2).tolist()
    ]
    assert torch.cat(given[:2]).equal(torch.cat(own))
    torch.testing.assert_close(passes_of(ComfyBackend(*sdxl(), 64))[1], theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("gradients", [False, True])
def test_the_plan_for_the_square_has_room_for_every_bucket(demo, gradients):
    backend = ComfyBackend(*demo, 128)
    sizes = {nearest_bucket((100, long), 128, backend.side_multiple) for long in range(100, 9000)}

    def one_pass(size):
        text = Conditioning({k: v.clone().requires_grad_(gradients) for k, v in prompt.items()})
        noisy = torch.ones(1, 4, *(side // 8 for side in size), device=backend.device)
        predicted = backend.predict_noise(noisy, noisy.new_ones(1), text)
        if gradients:
            predicted.square().mean().backward()

    with backend.loaded(gradients):
        with torch.no_grad():
            prompt = backend.encode_prompts([[""]])
        planned = backend.planners[gradients].trials(Plan(1)).measured[16].peak
        # Of those with one short side, the longest takes the most.
        longest = dict(sorted(sizes)).items()
        peaks = [usage_of(lambda size=size: one_pass(size)).peak for size in longest]
    assert len(peaks) == 8
    assert max(peaks) <= 1.01 * planned
