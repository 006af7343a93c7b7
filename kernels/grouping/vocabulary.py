"""Words among the pictures. A vocabulary has thousands, so it is encoded once and then kept."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from ..concepts.concept import Role
from ..features import Loadable, TextReader
from ..hashing import digest
from ..progress import Observer, unobserved
from .features import NO_STORE, FeatureStore

CAPTIONS: Mapping[Role, str] = {
    "subject": "a photo of a {}",
    "part": "a photo of a {}",
    "look": "a picture in the style of {}",
}


def read_words(
    reader: Loadable[TextReader], words: Sequence[str], caption: str, observe: Observer
) -> Tensor:
    """Unit vectors [W, F] of the words, each in the caption."""
    with reader.loaded() as network:
        return network.encode_texts([caption.format(word) for word in words], observe)


def read_vocabulary(
    reader: Loadable[TextReader],
    role: Role,
    store: FeatureStore = NO_STORE,
    observe: Observer = unobserved,
    caption: str = "",
) -> tuple[Sequence[str], Tensor]:
    """The reader's own words for that role, and their unit vectors [W, F]."""
    words, caption = reader.network.vocabulary(role), caption or CAPTIONS[role]
    key = digest(reader.network.fingerprint(), caption, words)
    if (kept := store.load(key)) is None:
        store.save(key, kept := {"words": read_words(reader, words, caption, observe)})
    return words, kept["words"]
