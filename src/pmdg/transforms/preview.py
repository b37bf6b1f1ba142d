"""A labelled grid of pseudo-domains, like the paper's Figures 2 and 7."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from pmdg.batch import Batch
from pmdg.data import UnreadableImage, find_images, read_image, stored_side
from pmdg.errors import PmdgError
from pmdg.progress import say
from pmdg.registry import TRANSFORMS
from pmdg.runtime.random import stream
from pmdg.transforms.catalogue import as_transform, title_of
from pmdg.transforms.core.fractals import fractal
from pmdg.transforms.networks.frozen import NetworkTransform
from pmdg.transforms.pseudo_domains import PseudoDomains

AugmentationName = Literal["none", "domainbed", "imagenet"]
Settings = Mapping[str, Mapping[str, Any]]

_HEADINGS = {
    "none": "No augmentation",
    "domainbed": "Default augmentation",
    "imagenet": "ImageNet augmentation",
}
_MOST_COLUMNS = 7
_MOST_PICTURES = 64
_MOST_PIXELS = 100_000_000
_SMALLEST_BATCH = 4
_GAP = 6
# Any step would do, but at the default seed step 0 happens to turn the first two pictures grey.
_STEP = 1


class Column(NamedTuple):
    label: str
    tiles: list[Image.Image]


def pseudo_domains_at_hand(settings: Settings) -> str:
    """Every built-in transform that needs no download. The others are named."""
    tables = {TRANSFORMS.canonical(name): table for name, table in settings.items()}
    at_hand: list[str] = []
    left_out: list[str] = []
    for name in TRANSFORMS.built_in:
        transform = as_transform(TRANSFORMS.load(name), tables.get(name, {}))
        needs_download = isinstance(transform, NetworkTransform) and not transform.is_at_hand()
        (left_out if needs_download else at_hand).append(name)
    if left_out:
        say(
            f"Left out, for want of their files: {', '.join(left_out)}. "
            f"Naming one downloads it, as in --pseudo-domains Org+{left_out[-1]}."
        )
    return "+".join(at_hand)


def choose_pictures(paths: Sequence[Path], count: int, seed: int, size: int) -> list[np.ndarray]:
    """Each given file, and `count` random images from each given folder."""
    if count < 1 or sum(count if path.is_dir() else 1 for path in paths) > _MOST_PICTURES:
        raise PmdgError(
            f"A preview shows from 1 to {_MOST_PICTURES} pictures. Give fewer, or another --count."
        )
    pictures = []
    for number, path in enumerate(paths):
        if path.is_dir():
            pictures += _sample(path, count, stream(seed, "preview", number), stored_side(size))
        else:
            pictures += [
                read_image(file, stored_side(size), value_range="per image") for file in find_images([path])
            ]
    return pictures


def _sample(folder: Path, count: int, rng: np.random.Generator, short_side: int) -> list[np.ndarray]:
    files = list(find_images([folder]))
    pictures = []
    for index in rng.permutation(len(files)):
        try:
            pictures.append(read_image(files[index], short_side, value_range="per image"))
        except UnreadableImage as error:
            say(str(error))
        if len(pictures) == count:
            break
    if not pictures:
        raise PmdgError(f"{folder} holds no readable image.")
    return pictures


def preview_grid(
    pictures: Sequence[np.ndarray],
    pseudo_domains: str,
    *,
    augmentations: Sequence[AugmentationName],
    settings: Settings,
    size: int,
    seed: int,
) -> Image.Image:
    """One section for each augmentation, with a column for each pseudo-domain and a row for each picture."""
    sections = {}
    for augmentation in augmentations:
        views = PseudoDomains(pseudo_domains, size, seed, settings=settings, augmentation=augmentation)
        batch_images = list(pictures)
        if len(pictures) == 1 and any(transform.mixes_images for transform in views.transforms):
            batch_images += map(fractal, range(_SMALLEST_BATCH - 1))  # A lone picture has none to mix with.
        if len(augmentations) * len(views) * len(batch_images) * size**2 > _MOST_PIXELS:
            raise PmdgError(
                f"The preview would exceed {_MOST_PIXELS // 10**6} megapixels. "
                "Give fewer pictures or pseudo-domains, or a smaller --image-size."
            )
        batch = views(batch_images, np.arange(len(batch_images)), step=_STEP)
        sections[_HEADINGS[augmentation]] = [
            Column(
                _label(name, title_of(transform)), [_tile(batch, domain, row) for row in range(len(pictures))]
            )
            for domain, (name, transform) in enumerate(zip(views.names, views.transforms, strict=True))
        ]
    return _lay_out(sections, size)


def _label(name: str, title: str) -> str:
    return title if ":" in name or name.casefold() == title.casefold() else f"{title} ({name})"


def _font(tile_size: int, scale: float = 1) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(scale * max(12, tile_size // 14))


def _tile(batch: Batch, domain: int, row: int) -> Image.Image:
    """Values that leave the unit range, as RandConv's do, are clipped for the picture only."""
    pixels = batch.images[domain, row].clamp(0, 1).mul(255).round().to(torch.uint8)
    tile = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    if batch.second_labels is not None and batch.second_share is not None:
        share, first, second = (
            values[domain, row].item() for values in (batch.second_share, batch.labels, batch.second_labels)
        )
        # Each picture's class is its row.
        if (own := (1 - share) * (first == row) + share * (second == row)) < 0.995:
            note, font = f"own label {own:.0%}", _font(tile.width, 0.85)
            ImageDraw.Draw(tile).text((4, 2), note, "white", font, stroke_width=2, stroke_fill="black")
    return tile


def _lay_out(sections: Mapping[str, Sequence[Column]], size: int) -> Image.Image:
    font, heading_font = _font(size), _font(size, 1.4)
    columns = next(iter(sections.values()))
    bands = math.ceil(len(columns) / _MOST_COLUMNS)
    per_band = math.ceil(len(columns) / bands)

    column_width = math.ceil(max(size, *(font.getlength(column.label) for column in columns))) + _GAP
    label_height, heading_height = (round(each.getbbox("Ag")[3]) + 2 * _GAP for each in (font, heading_font))
    band_height = label_height + len(columns[0].tiles) * (size + _GAP)
    section_height = heading_height + bands * band_height + _GAP
    width = max(per_band * column_width, *(math.ceil(heading_font.getlength(text)) for text in sections))

    grid = Image.new("RGB", (width + _GAP, len(sections) * section_height), "white")
    draw = ImageDraw.Draw(grid)
    for section, (heading, columns) in enumerate(sections.items()):
        draw.text((_GAP, section * section_height + _GAP), heading, "black", heading_font)
        for number, (label, tiles) in enumerate(columns):
            band, place = divmod(number, per_band)
            left = _GAP + place * column_width
            top = section * section_height + heading_height + band * band_height
            draw.text((left, top + _GAP), label, "black", font)
            for row, tile in enumerate(tiles):
                grid.paste(tile, (left, top + label_height + row * (size + _GAP)))
    return grid
