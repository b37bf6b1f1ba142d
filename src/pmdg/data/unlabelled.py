"""Images without labels, such as those of a new site."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from pmdg.data.checked import CheckedDomain
from pmdg.data.decoding.depth import PER_IMAGE, Scaling
from pmdg.data.decoding.images import stored_side
from pmdg.data.folders.scan import find_images
from pmdg.data.imageset import ImageSet
from pmdg.data.labelled import require_readable
from pmdg.data.listing import Domain
from pmdg.data.memory.store import MemoryStore
from pmdg.data.stores import FileStore, Store
from pmdg.errors import PmdgError
from pmdg.progress import say

_NAME = "the unlabelled images"


def load_unlabelled(images: Any, image_size: int, value_range: Scaling = PER_IMAGE) -> ImageSet:
    """Files, folders or image objects, checked, with the label 0. Copies count once.

    They are in the order of their content, so the names of their folders cannot leak a class.
    """
    is_one = (
        isinstance(images, str | os.PathLike)
        or not isinstance(images, Iterable)
        or getattr(images, "ndim", 1) in (2, 3)
    )
    items = [images] if is_one else list(images)
    store: Store
    if all(isinstance(item, str | os.PathLike) for item in items):
        found = find_images(
            items, lambda path: say(f"Skipped {path}: it is not in an image format that pmdg reads.")
        )
        keys = [str(path.absolute()) for path in found]
        store = FileStore(Path(), origin=Path(os.path.commonpath(keys or ["."]), "unlabelled"))
    else:
        store = memory = MemoryStore()
        keys = [memory.add(item, f"image {place}", None) for place, item in enumerate(items)]
    if not keys:
        raise PmdgError(f"There are no images in {', '.join(map(str, items)) or 'what was given'}.")

    labels = np.zeros(len(keys), np.int64)
    checked = CheckedDomain(Domain(_NAME, store, keys, [""], labels, labels), stored_side(image_size))
    require_readable(checked.scaled(value_range))
    for line in checked.findings().summary():
        say(line)
    readable = np.flatnonzero(checked.readable)
    distinct = readable[np.unique(checked.digests[readable], return_index=True)[1]]
    whole = ImageSet(_NAME, labels, np.arange(len(keys)), checked.image, checked.domain.path, checked.digests)
    return whole.subset(distinct)
