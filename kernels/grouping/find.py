"""Grouping from end to end: pictures in, groups out."""

import torch
import torch.nn.functional as F

from ..concepts.concept import Source, numbered_name
from ..concepts.grouping import find_parts, group_pictures
from ..features import Extractor, Loadable
from ..limits import PICTURES
from ..pictures import Pictures, resized, thumbnail
from ..progress import Observer, unobserved
from .features import NO_STORE, FeatureStore
from .groups import Group, Groups
from .settings import GroupSettings


def find_groups(
    pictures: Pictures,
    features: Loadable[Extractor],
    settings: GroupSettings,
    store: FeatureStore = NO_STORE,
    observe: Observer = unobserved,
) -> Groups:
    PICTURES.check(len(pictures), "The set")
    size, count = features.network.size, settings.num_groups
    read = pictures.read(range(len(pictures)), size)
    sources = tuple(map(Source, pictures.names, map(thumbnail, read)))
    whole, masks = [resized(each.float(), size, size) for each in read], None
    if settings.find == "parts":
        masks = (255 * find_parts(features, whole, count, observe).masks).to(torch.uint8)
        members = masks.flatten(2).any(2).bool()
        roles, soft = [*settings.roles] * masks.shape[1], F.normalize(members + 1e-6, p=1)
    else:
        views = group_pictures(features, whole, settings.roles, count, settings.looks, observe)
        roles = [view.role for view in views for _ in view.closeness.T]
        members = torch.cat([view.members for view in views], 1).bool()
        members &= torch.stack([view.groups >= 0 for view in views]).all(0)[:, None]
        soft = torch.cat([view.closeness for view in views], 1)
    groups = tuple(Group(numbered_name(k), role) for k, role in enumerate(roles))
    doubtful = (members & (soft < 0.6)).any(1) & (masks is None)
    return Groups(
        groups, sources, members, soft, doubtful, torch.zeros_like(doubtful), {}, masks, pictures
    )
