import csv
import json
import shutil
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import pairwise_distances

from concept_discovery import api
from concept_discovery.cli import main
from concept_discovery.demo.garments import GARMENTS, TINTS
from concept_discovery.demo.training.clip import FOLDER as DEMO_CLIP
from concept_discovery.kernels.grouping.by_hand import confirmed_groups
from concept_discovery.kernels.grouping.clusters import NEIGHBOURS
from concept_discovery.kernels.grouping.open_set import LEAST_GAIN, match_groups
from concept_discovery.kernels.pictures import resized

KINDS = ["trousers", "sneaker", "bag"]


@pytest.fixture(scope="module")
def clip():
    return api.Resident(api.load_extractor("open_clip/demo-clip", roots=[DEMO_CLIP.parent]))


def kinds_of(drawn):
    return [GARMENTS[garment] for garment in drawn.garments]


def by_kind(drawn, names):
    """Groups as a user has made them. Pictures of other kinds were dropped."""
    members = torch.tensor([[kind == name for name in names] for kind in kinds_of(drawn)])
    groups = [api.Group(name, "subject") for name in names]
    return confirmed_groups(api.InMemory(drawn.pictures), members, groups)


def labels_of(groups, pictures, features, **options):
    return api.sort_by_groups(groups, api.InMemory(pictures), features, **options).report["labels"]


@given(st.integers(0, 1000), st.lists(st.integers(2, 6), min_size=1, max_size=4))
def test_a_match_is_the_nearest_group_if_it_gains_enough_whatever_the_other_points(seed, sizes):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    centres = 2 * torch.randn(len(sizes) + 2, 16, generator=generator)
    known, points = (
        each + torch.randn(each.shape, generator=generator) for each in (centres[labels], centres)
    )
    blank = torch.zeros(16)

    def gains(some, group, skipped=0):
        squared = pairwise_distances(some, known[labels == group], "sqeuclidean")
        nearest = torch.tensor(squared).sort().values[:, skipped : skipped + NEIGHBOURS].mean(1)
        return 1 - nearest / some.square().sum(1)

    groups = range(len(sizes))
    usual = torch.cat([gains(known[labels == group], group, 1) for group in groups]).median()
    best, expected = torch.stack([gains(points, group) for group in groups]).max(0)
    found = match_groups(points, known, labels, blank)
    assert found.labels.tolist() == expected.where(best >= LEAST_GAIN * usual, -1).tolist()
    assert ((found.confidence >= 0) & (found.confidence <= 1)).all()
    assert match_groups(points[-1:], known, labels, blank).labels == found.labels[-1]


def test_new_pictures_get_their_group_and_other_things_no_match(clip, unseen_set):
    groups = by_kind(unseen_set(KINDS, each=6, seed=1), KINDS)
    new = unseen_set([*KINDS, "coat"], each=5, seed=2)
    results = api.sort_by_groups(groups, api.InMemory(new.pictures), clip)
    expected = [kind if kind in KINDS else "no match" for kind in kinds_of(new)]
    assert sum(map(str.__eq__, results.report["labels"], expected)) >= 18
    assert all(sum(weights) == pytest.approx(1) for weights in results.report["weights"])
    assert results.with_label("no match") == [
        n for n, label in enumerate(results.report["labels"]) if label == "no match"
    ]
    assert results.pictures[3].equal(new.pictures[3])
    json.dumps(results.report, allow_nan=False)


def test_one_example_of_each_group_is_enough_for_no_match():
    known, labels, blank = torch.eye(4)[:2], torch.arange(2), torch.eye(4)[3]
    points = F.normalize(torch.tensor([[0.2, 1, 0.3, 0], [0.1, 0, 1, 0]]))
    assert match_groups(points, known, labels, blank).labels.tolist() == [1, -1]


def test_what_was_dropped_turns_away_its_own_kind_but_spare_shots_turn_away_nothing():
    generator = torch.Generator().manual_seed(0)
    subject, other = torch.randn(2, 64, generator=generator)
    cousin, blank = subject + 0.6 * other, torch.zeros(64)

    def shots(centre, count):
        return centre + 0.3 * torch.randn(count, 64, generator=generator)

    kept, new = shots(subject, 8), torch.cat([shots(subject, 10), shots(cousin, 10)])

    def matched(dropped):
        labels = torch.tensor([0] * len(kept) + [-1] * len(dropped))
        return (match_groups(new, torch.cat([kept, dropped]), labels, blank).labels == 0).tolist()

    assert matched(kept[:0]) == matched(shots(subject, 30)) == [True] * 20
    assert matched(shots(cousin, 3)) == [True] * 10 + [False] * 10


def test_a_merge_and_a_dropped_kind_are_followed_also_without_a_network(unseen_set):
    old, new = unseen_set(KINDS, each=8, seed=1), unseen_set(KINDS, each=4, seed=2)
    groups = by_kind(old, ["trousers", "sneaker"])
    merged = replace(
        groups,
        groups=(api.Group("to wear", "subject"),),
        members=groups.members.any(1, keepdim=True),
        settings=api.GroupSettings(ignore_colour=True),
    )
    labels = labels_of(merged, new.pictures, api.Resident(api.load_extractor("pixels")))
    expected = ["no match" if kind == "bag" else "to wear" for kind in kinds_of(new)]
    assert sum(map(str.__eq__, labels, expected)) >= 11


def test_a_colour_far_from_every_group_has_no_match():
    def swatch(*colour):
        return torch.tensor(colour)[:, None, None].expand(3, 16, 16)

    shades = (1.0, 0.9, 0.8, 0.7)
    old = [*(swatch(s, 0, 0) for s in shades), *(swatch(0, s, 0) for s in shades)]
    groups = confirmed_groups(api.InMemory(old), torch.eye(2).repeat_interleave(4, 0))
    new = [swatch(0, 0.85, 0.05), swatch(0.75, 0.05, 0), swatch(0, 0, 0.9)]
    labels = labels_of(groups, new, api.Resident(api.load_extractor("pixels")))
    assert labels == ["c2", "c1", "no match"]


def test_a_picture_stays_where_the_user_put_it_at_any_size(clip, unseen_set):
    old = unseen_set(KINDS, each=6, seed=1)
    groups = by_kind(old, KINDS)
    members = groups.members.clone()
    members[0], members[1] = members[0].roll(1), False
    smaller = [resized(picture, 48, 48) for picture in old.pictures[:2]]
    labels = labels_of(replace(groups, members=members), smaller, clip)
    assert labels == [KINDS[members[0].int().argmax()], "no match"]


def test_a_picture_is_not_turned_away_by_a_copy_of_it_that_was_dropped():
    first, second = torch.rand(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    groups = confirmed_groups(api.InMemory([first, first, second]), torch.tensor([[0], [1], [1]]))
    assert labels_of(groups, [first], api.Resident(api.load_extractor("pixels"))) == ["c1"]


def test_a_picture_gets_a_subject_and_a_look(clip, unseen_set):
    old, new = unseen_set(KINDS, each=15, seed=1), unseen_set(KINDS, each=4, seed=2)
    subjects = by_kind(old, KINDS)
    members = torch.cat([subjects.members, F.one_hot(old.tints)], dim=1)
    looks = [api.Group(tint, "look") for tint in TINTS]
    groups = confirmed_groups(subjects.pictures, members, [*subjects.groups, *looks])
    results = api.sort_by_groups(groups, api.InMemory(new.pictures), clip)
    pairs = zip(kinds_of(new), new.tints, strict=True)
    expected = [f"{kind} + {list(TINTS)[tint]}" for kind, tint in pairs]
    assert sum(map(str.__eq__, results.report["labels"], expected)) >= 9
    assert sum(results.predictions[0].weights[:3]) == pytest.approx(0.5)


def test_a_scene_gets_each_part_that_it_shows():
    colours = torch.eye(3)

    def scene(number, shown):
        picture = torch.full((3, 64, 64), 0.5)
        for place, part in enumerate(shown):
            top, left = 4 + 5 * number % 36, 6 + 32 * ((place + number) % 2)
            picture[:, top : top + 20, left : left + 20] = colours[part, :, None, None]
        return picture

    pixels, shown = api.Resident(api.load_extractor("pixels")), [[0], [1, 2], [0, 2], [1], [0, 1]]
    old = api.InMemory([scene(n, shown[n % 5]) for n in range(10)])
    groups = api.find_groups(old, pixels, api.GroupSettings(3, "parts"))
    new = api.InMemory([scene(n + 10, own) for n, own in enumerate([*shown[::-1], []])])
    results = api.sort_by_groups(groups, new, pixels)
    assert [len(each.joined) for each in results.predictions] == [2, 1, 2, 2, 1, 0]
    for prediction, own in zip(results.predictions, groups.members[:5].flip(0), strict=False):
        assert [name in prediction.joined for name in groups.names] == own.tolist()


@pytest.mark.parametrize("find", ["subjects", "subjects and looks"])
def test_only_the_new_pictures_are_looked_at(clip, unseen_set, tmp_path, find):
    store, old = api.FeatureFolder(tmp_path), api.InMemory(unseen_set(KINDS, 4, seed=1).pictures)
    groups = api.find_groups(old, clip, api.GroupSettings(find=find, ignore_colour=True), store)
    new, seen = unseen_set(KINDS, each=1, seed=2).pictures, []
    with clip.network.register_forward_hook(lambda _, __, features: seen.append(len(features))):
        assert labels_of(groups, new, clip, store=store) == labels_of(
            groups, new, clip, store=store
        )
    assert sum(seen) == len(new)


@pytest.fixture
def folders(tmp_path):
    """Examples in three colours, and new pictures of two of them."""
    shades = {"old": (255, 235, 215, 195), "new": (225,)}
    for folder, names in {"old": ("red", "green", "blue"), "new": ("blue", "red")}.items():
        (tmp_path / folder).mkdir()
        for name, shade in ((name, shade) for name in names for shade in shades[folder]):
            colour = tuple(shade * (name == each) for each in ("red", "green", "blue"))
            Image.new("RGB", (32, 24), colour).save(tmp_path / folder / f"{name} {shade}.png")
    return ["sort", str(tmp_path / "new"), "--examples", str(tmp_path / "old")]


def table(folder):
    with (folder / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["picture"]: row["label"] for row in csv.DictReader(file)}


def test_the_command_follows_an_edited_report_and_its_extractor(folders, tmp_path, capsys):
    out = ["--out", str(tmp_path / "out")]
    assert main(["group", folders[-1], "--features", "colour", "--num-groups", "3", *out]) == 0
    report = json.loads((file := tmp_path / "out" / "groups" / "report.json").read_bytes())
    for group in report["groups"]:
        group["name"] = group["pictures"][0].split()[0]
    file.write_text(json.dumps(report))
    assert main([*folders, "--groups", str(file), "--copies", *out]) == 0
    assert table(tmp_path / "out" / "sorted") == {"blue 225.png": "blue", "red 225.png": "red"}
    assert (tmp_path / "out" / "sorted" / "red" / "red 225.png").is_file()
    assert "red: 1 (50%)" in capsys.readouterr().err
    file.write_text(json.dumps(report | {"extractor": "timm/anything"}))
    assert main([*folders, "--groups", str(file), *out]) == 1
    assert "found with 'timm/anything'" in capsys.readouterr().err


def test_the_command_takes_the_examples_subfolders_as_groups(folders, tmp_path):
    for path in list((tmp_path / "old").iterdir()):
        (folder := path.parent / ("warm" if "red" in path.name else "cool")).mkdir(exist_ok=True)
        shutil.move(path, folder)
    options = ["--by", "folders", "--features", "colour", "--out", str(tmp_path / "out")]
    assert main([*folders, *options]) == 0
    assert table(tmp_path / "out" / "sorted") == {"blue 225.png": "cool", "red 225.png": "warm"}
