import io

import numpy as np
import pytest
import torch
from data.builders import encode, pixels_of
from PIL import Image

from pmdg.data import as_pixels, read_image
from pmdg.data.decoding.objects import as_file_content
from pmdg.errors import PmdgError

PIXELS = pixels_of("photo", (16, 24))
TENSOR = torch.from_numpy(PIXELS).permute(2, 0, 1)
FORMS = {
    "Pillow": Image.fromarray(PIXELS),
    "array": PIXELS,
    "channels first": PIXELS.transpose(2, 0, 1),
    "int64": PIXELS.astype(np.int64),
    "floats": PIXELS / 255,
    "tensor": TENSOR,
    "float tensor": (TENSOR / 255).requires_grad_(),
    "opaque": np.dstack([PIXELS, np.full((16, 24), 255, np.uint8)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pixels(form):
    np.testing.assert_array_equal(as_pixels(FORMS[form]), PIXELS, strict=True)
    np.testing.assert_array_equal(read_image(as_file_content(FORMS[form])), PIXELS)


def test_one_channel_becomes_grey():
    for image in (TENSOR[:1], TENSOR[0], PIXELS[..., :1]):
        np.testing.assert_array_equal(as_pixels(image), PIXELS[..., [0, 0, 0]])


def test_a_pillow_image_reads_as_its_file_does():
    exif = Image.Exif()
    exif[0x0112] = 6
    for file in (
        encode(PIXELS, "JPEG", exif=exif),
        encode(np.dstack([PIXELS, PIXELS[..., 0]])),
        encode(Image.fromarray(PIXELS).convert("P"), transparency=0),
        encode(Image.fromarray(PIXELS).convert("CMYK"), "TIFF"),
        encode(PIXELS[..., 0].astype(np.uint16) * 257),
    ):
        np.testing.assert_array_equal(as_pixels(Image.open(io.BytesIO(file))), read_image(file))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (TENSOR / 128 - 1, "without Normalize"),
        (np.full((4, 4), np.nan), "from nan"),
        (TENSOR[None], r"not \(1, 3, 16, 24\)"),
        (np.zeros((0, 5, 3)), "empty"),
        (7, "type int is not an image"),
    ],
)
def test_what_is_no_image_is_refused(image, cause):
    with pytest.raises(PmdgError, match=cause):
        as_pixels(image)
