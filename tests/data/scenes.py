"""Made-up pictures with as much detail as photographs, and the ways in which people copy them."""

import io

import numpy as np
from data.builders import encode, pixels_of, write
from PIL import Image, ImageDraw, ImageEnhance, ImageOps


def scene(identity, side=96):
    return Image.fromarray(pixels_of(identity, (side // 8, side // 8))).resize((side, side), Image.BICUBIC)


def video(identity, frames):
    """A pan so long that its ends share nothing."""
    wide = scene(identity, 96 + 8 * frames)
    return [wide.crop((4 * frame, 0, 4 * frame + 96, 96)) for frame in range(frames)]


def arrows(count, to_the_left):
    random = np.random.default_rng(to_the_left)
    for x, y, half in random.integers((24, 20, 12), (41, 45, 20), (count, 3)).tolist():
        draw = ImageDraw.Draw(image := Image.new("RGB", (64, 64), "white"))
        draw.line([x - half, y, x + half, y], "black", 4)
        draw.polygon([x + half + 3, y, x + half - 9, y - 9, x + half - 9, y + 9], "black")
        yield ImageOps.mirror(image) if to_the_left else image


COPIES = {
    "re-encoded": lambda image: Image.open(io.BytesIO(encode(image, "JPEG", quality=50))),
    "resized": lambda image: image.resize((60, 50)),
    "cropped": lambda image: image.crop((7, 2, 93, 90)),
    "turned": lambda image: image.rotate(8, Image.BILINEAR),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "grey": lambda image: image.convert("L").convert("RGB"),
    "mirrored": ImageOps.mirror,
    "quarter-turned": lambda image: image.rotate(90),
}


def save(root, images):
    return write(root, {name: encode(image) for name, image in images.items()})
