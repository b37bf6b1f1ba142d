import io
import json
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from data.builders import encode, pixels_of, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pmdg.data import UnreadableImage, find_images, read_image, stored_side
from pmdg.data.decoding import images
from pmdg.errors import PmdgError

pillow_heif.register_heif_opener()

ROWS, COLUMNS = np.mgrid[:48, :64]
UPRIGHT = np.stack([ROWS * 4, COLUMNS * 3, 200 - ROWS - COLUMNS], -1).astype(np.uint8)
GREY = (ROWS * 2 + COLUMNS * 2).astype(np.uint8)
ALPHA = np.select([COLUMNS < 16, ROWS < 16], [0, 128], 255).astype(np.uint8)

# What a camera stores for each orientation tag, from the EXIF standard's drawing.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def rgb(grey):
    return np.dstack([grey] * 3)


def over_white(colours):
    return colours * (ALPHA[..., None] / 255) + (255 - ALPHA[..., None])


KINDS = {
    "colour": (UPRIGHT, UPRIGHT, "JPEG PNG WEBP TIFF AVIF HEIF"),
    "grey": (GREY, rgb(GREY), "JPEG PNG WEBP TIFF AVIF HEIF"),
    "colour+alpha": (np.dstack([UPRIGHT, ALPHA]), over_white(UPRIGHT), "PNG WEBP TIFF AVIF HEIF"),
    "grey+alpha": (np.dstack([GREY, ALPHA]), over_white(rgb(GREY)), "PNG WEBP TIFF"),
    "1-bit": (GREY > 100, rgb((GREY > 100) * 255), "PNG TIFF"),
    "16-bit": (GREY.astype(np.uint16) * 257, rgb(GREY), "PNG TIFF HEIF"),
    "16-bit big-endian": ((GREY.astype(np.uint16) * 256).astype(">u2"), rgb(GREY), "TIFF"),
    "32-bit": (GREY.astype(np.int32) * 257, rgb(GREY), "TIFF"),
    "float": (GREY.astype(np.float32) / 255, rgb(GREY), "TIFF"),
}


def difference(found, expected):
    assert found.dtype == np.uint8 and found.shape == expected.shape
    return np.abs(found.astype(float) - expected).mean()


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()


@pytest.mark.parametrize(("kind", "format"), [(k, f) for k in KINDS for f in KINDS[k][2].split()])
def test_every_orientation_of_every_kind(kind, format):
    stored, expected, _ = KINDS[kind]
    options = {"quality": 95} if format != "TIFF" else {}
    for orientation, turn in STORED.items():
        file = encode(np.ascontiguousarray(turn(stored)), format, exif=exif(orientation), **options)
        decoded = images.decode(file, "", None)
        assert difference(decoded.pixels, expected) < (1 if format in ("PNG", "TIFF") else 3), orientation
        assert decoded.rotated == (orientation != 1)
        assert difference(read_image(file, 24), expected.reshape(24, 2, 32, 2, 3).mean((1, 3))) < 4


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate"])
def test_compressed_tiff_is_turned_once(compression):
    for orientation, turn in STORED.items():
        file = encode(turn(UPRIGHT).copy(), "TIFF", exif=exif(orientation), compression=compression)
        assert difference(read_image(file), UPRIGHT) == 0


@pytest.mark.parametrize(
    ("format", "kind"),
    [("BMP", "colour"), ("GIF", "grey"), ("PPM", "colour"), ("PPM", "16-bit"), ("PPM", "1-bit")]
    + [("JPEG2000", kind) for kind in ("colour", "colour+alpha", "16-bit")],
)
def test_formats_without_orientation(format, kind):
    stored, expected, _ = KINDS[kind]
    assert difference(read_image(encode(stored, format)), expected) < 1


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF")])
def test_other_colour_models(mode, format):
    assert difference(read_image(encode(Image.fromarray(UPRIGHT).convert(mode), format)), UPRIGHT) < 3


def png(width, height, depth, colour_type, rows, transparent=None):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    return b"".join(
        [
            b"\x89PNG\r\n\x1a\n",
            chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)),
            chunk(b"tRNS", struct.pack(f">{len(transparent)}H", *transparent)) if transparent else b"",
            chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows))),
            chunk(b"IEND", b""),
        ]
    )


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "transparent", "expected"),
    [
        (1, 0, b"\x40", [0], [255, 255]),
        (1, 0, b"\x40", [1], [0, 255]),
        (2, 0, b"\x60", [1], [255, 170]),
        (4, 0, b"\x35", [3], [255, 85]),
        (8, 0, b"\x03\x05", [3], [255, 5]),
        (16, 0, b"\x10\x20\x50\x50", [0x1020], [255, 80]),
        (8, 2, b"\x03" * 3 + b"\x05" * 3, [3] * 3, [255, 5]),
        (16, 2, b"\x10\x20" * 3 + b"\x20\x20" * 3, [0x1020] * 3, [255, 32]),
        (16, 4, b"\x10\x10\0\0\x20\x20\xff\xff", None, [255, 32]),
        (16, 6, b"\x10\x10" * 3 + b"\0\0" + b"\x20\x20" * 3 + b"\xff\xff", None, [255, 32]),
    ],
)
def test_png_transparency_at_every_depth(depth, colour_type, row, transparent, expected):
    assert read_image(png(2, 1, depth, colour_type, [row], transparent)).tolist() == [
        [[value] * 3 for value in expected]
    ]


@pytest.mark.parametrize(
    ("colour_type", "row", "transparent"),
    [
        (0, b"\x01\x20\x02\x30", [0x120]),
        (2, b"\x01\x20" * 3 + b"\x02\x30" * 3, [0x120] * 3),
        (4, b"\x01\x20\0\0\x02\x30\xff\xff", None),
        (6, b"\x01\x20" * 3 + b"\0\0" + b"\x02\x30" * 3 + b"\xff\xff", None),
    ],
)
def test_png_transparency_in_a_value_range(colour_type, row, transparent):
    found = read_image(png(2, 1, 16, colour_type, [row], transparent), value_range=(0, 0xFF0))
    assert found.tolist() == [[[255] * 3, [0x23] * 3]]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_animation_gives_its_first_frame(format):
    file = encode(GREY, format, save_all=True, append_images=[Image.fromarray(255 - GREY)])
    assert difference(read_image(file), rgb(GREY)) < 3


def test_the_awkward_files(shared, capsys):
    root = shared / "inputs/images"
    found = {path.name for path in find_images([root / "files"])}
    cases = json.loads((root / "expected.json").read_text(encoding="utf-8"))["files"]
    assert len(cases) == 35
    for name, case in cases.items():
        path = root / "files" / name
        assert (name in found) == (case["outcome"] != "ignored: not data"), name
        if target := (case if case["outcome"] == "image" else case.get("if_recovered")):
            expected = np.asarray(Image.open(root / target["reference"]).convert("RGB"))
            rows = slice(target.get("rows"))
            assert difference(read_image(path)[rows], expected[rows]) <= target["tolerance"], name
            assert (str(path) in capsys.readouterr().err) == ("if_recovered" in case)
        elif name in found:
            with pytest.raises(UnreadableImage, match=name):
                read_image(path)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "HEIF", "PPM"])
def test_a_cut_file_never_passes_for_whole(format):
    whole = encode(pixels_of(0, (48, 64)), format)
    for length in range(0, len(whole) - 40, len(whole) // 13):
        try:
            assert images.decode(whole[:length], "cut", None).truncated
        except UnreadableImage as error:
            assert error.name == "cut"


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_cut_file_keeps_its_first_rows(format):
    whole = encode(pixels_of(0, (96, 64)), format)
    assert np.array_equal(read_image(whole[: len(whole) * 3 // 4])[:32], read_image(whole)[:32])


@pytest.mark.parametrize("options", [{}, {"transparency": 3}])
@pytest.mark.parametrize(("format", "rows"), [("PNG", np.s_[:32]), ("GIF", np.s_[:32]), ("BMP", np.s_[-32:])])
def test_a_cut_file_keeps_its_palette(format, rows, options):
    picture = Image.fromarray(pixels_of(0, (96, 64))).quantize()
    whole = encode(picture, format, interlace=False, **options)
    assert options or np.array_equal(read_image(whole), picture.convert("RGB"))
    assert np.array_equal(read_image(whole[: len(whole) * 3 // 4])[rows], read_image(whole)[rows])


def test_broken_exif_does_not_matter():
    assert difference(read_image(encode(UPRIGHT, "PNG", exif=b"Exif\0\0nonsense")), UPRIGHT) == 0


def test_heic_without_the_extra_says_so(monkeypatch):
    file = encode(UPRIGHT, "HEIF")
    images._register_heic.cache_clear()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadableImage, match="pip install pillow-heif"):
        read_image(file)


def test_paths_bytes_and_files_agree(tmp_path):
    path = write(tmp_path, {"a.png": encode(UPRIGHT)}) / "a.png"
    for source in (path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes())):
        image = read_image(source)
        assert np.array_equal(image, UPRIGHT) and image.flags.writeable and image.flags.c_contiguous


@given(st.integers(1, 200), st.integers(1, 200), st.integers(1, 60), st.sampled_from(["JPEG", "PNG"]))
def test_shrinking_keeps_the_aspect_and_never_enlarges(height, width, side, format):
    scale = min(side / min(height, width), 1)
    found = read_image(encode(np.zeros((height, width), np.uint8), format), side).shape
    assert min(found[:2]) == min(height, width, side)
    assert found[:2] == pytest.approx((height * scale, width * scale), abs=0.51)


@given(st.integers(16, 2048))
def test_the_smallest_crop_is_not_enlarged(size):
    assert stored_side(size) >= max(256, size / (0.7 * 0.75) ** 0.5)


def test_images_are_found_by_content_and_in_order(tmp_path):
    image = encode(UPRIGHT)
    ignored = {".git/a.png": image, "__MACOSX/a.png": image, "notes.txt": b"x", "model.bin": b"x"}
    write(tmp_path, {"b/2.PNG": image, "b/no_suffix": image, "a.dat": image, **ignored})
    assert list(find_images([tmp_path])) == [tmp_path / name for name in ("a.dat", "b/2.PNG", "b/no_suffix")]
    with pytest.raises(PmdgError, match="nowhere"):
        next(find_images([tmp_path, "nowhere"]))
