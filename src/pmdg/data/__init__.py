"""Finds labelled images, checks them once, and splits them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pmdg.data.decoding.images import UnreadableImage, read_image, stored_side
    from pmdg.data.decoding.objects import as_pixels
    from pmdg.data.findings import Findings
    from pmdg.data.folders.scan import find_images
    from pmdg.data.imageset import ImageSet, stream_files
    from pmdg.data.labelled import Labelled, load_labelled
    from pmdg.data.listing import IN_MEMORY
    from pmdg.data.sources import Data, list_domains
    from pmdg.data.splitting.splits import Splits, load_splits

__all__ = [
    "IN_MEMORY",
    "Data",
    "Findings",
    "ImageSet",
    "Labelled",
    "Splits",
    "UnreadableImage",
    "as_pixels",
    "find_images",
    "list_domains",
    "load_labelled",
    "load_splits",
    "read_image",
    "stored_side",
    "stream_files",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `pmdg list datasets` does not wait for NumPy and Pillow."""
    if name in __all__:
        for part in (
            "decoding.images",
            "decoding.objects",
            "folders.scan",
            "findings",
            "listing",
            "imageset",
            "sources",
            "labelled",
            "splitting.splits",
        ):
            if name in vars(module := import_module(f"{__name__}.{part}")):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
