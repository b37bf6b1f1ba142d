import runpy
from pathlib import Path

import numpy as np
import pytest
from data.builders import encode, folders, picture, pixels_of, splits, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, TiffImagePlugin

from pmdg.data import checked, load_labelled, read_image
from pmdg.data.decoding.depth import PER_IMAGE, shared_range, span_of
from pmdg.errors import PmdgError
from pmdg.inference.framing import Framing

RAMP = np.linspace(0, 1, 64 * 64).reshape(64, 64)
EXAMPLE = Path(__file__).parents[2] / "examples" / "run_onnx.py"
KINDS = {
    "10 bits": (0, 1023, np.uint16),
    "12 bits": (0, 4095, np.uint16),
    "14 bits": (0, 16383, np.uint16),
    "16 bits": (0, 65535, np.uint16),
    "signed": (-1000, 1000, np.int32),
    "thermal": (29000, 31000, np.uint16),
    "floats to 290": (0, 290, np.float32),
    "small floats": (0, 0.01, np.float32),
}


def deep_files(black, white, dtype, folder=""):
    """Class `bright` spans the range, and class `dim` its lowest quarter."""
    return {
        f"{folder}{name}/{number}.tif": encode(
            np.roll(black + RAMP * share * (white - black), number, 1).astype(dtype), "TIFF"
        )
        for name, share in (("bright", 1), ("dim", 0.25))
        for number in range(5)
    }


def brightest(images):
    return {Path(images.path(i)).parent.name: int(images[i].max()) for i in range(len(images))}


@pytest.mark.parametrize("limit", ["1", "0"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_dataset_uses_the_range_and_keeps_brightness_comparable(tmp_path, kind, limit, monkeypatch):
    monkeypatch.setenv("PMDG_CACHE_GB", limit)
    found = splits(write(tmp_path / "scans", deep_files(*KINDS[kind])))
    black, white, _ = KINDS[kind]
    assert found.value_range == pytest.approx((black, white), abs=0.002 * (white - black))
    images = found.train["scans"]
    assert brightest(images) == {"bright": 255, "dim": 64}
    assert found.findings.counts()["deep_images"] == 1
    framing = Framing.for_training("none", 32, list(found.value_range))
    assert all(np.array_equal(images[i], framing.read(images.path(i))) for i in range(len(images)))


def test_targets_take_the_range_of_the_sources(tmp_path):
    files = deep_files(0, 4095, np.uint16, "a/") | deep_files(0, 400, np.uint16, "b/")
    data = write(tmp_path / "scans", files)
    found = splits(data, "a")
    assert (found.value_range, brightest(found.test["b"])) == ((0, 4095), {"bright": 25, "dim": 6})
    named = [line for line in found.findings.details()["deep_images"] if "nearly black" in line]
    assert len(named) == 5 and all("b/dim" in line for line in named)
    assert splits(data, "b").value_range == (0, 399)
    scored = load_labelled(data / "b", classes=["bright", "dim"], image_size=32, value_range=(0, 4095))
    assert brightest(scored.sets["b"]) == {"bright": 25, "dim": 6}


def test_deep_pixels_are_cached_once(tmp_path, cache_root, monkeypatch, capsys):
    data = write(tmp_path / "scans", deep_files(*KINDS["12 bits"]))
    splits(data)
    assert len(list(cache_root.glob("decoded/*/pixels"))) == 1 and "not fit" not in capsys.readouterr().err
    monkeypatch.setattr(checked, "decode", None)
    assert brightest(splits(data).train["scans"]) == {"bright": 255, "dim": 64}


def test_a_model_of_8_bit_images_scales_each_deep_image(tmp_path):
    data = write(folders(tmp_path / "x", "a/bright", "a/dim"), deep_files(0, 4095, np.uint16, "b/"))
    found = splits(data, "a")
    framing, target = Framing.for_training("none", 32, found.value_range), found.test["b"]
    assert found.value_range is None and brightest(target) == {"bright": 255, "dim": 255}
    assert np.array_equal(target[0], framing.read(target.path(0)))
    dark = (RAMP * 12).astype(np.uint16)
    assert np.array_equal(read_image(encode(dark * 257), value_range=PER_IMAGE)[..., 0], dark)


def test_a_model_stored_without_a_range_reads_as_it_was_trained(tmp_path):
    write(tmp_path, {"a.png": encode((RAMP * 4095).astype(np.uint16))})
    assert Framing(size=32, crop_share=None, interpolation="bilinear").read(tmp_path / "a.png").max() == 16


def test_hot_pixels_missing_data_and_stray_images_do_not_set_the_range(tmp_path):
    values = (RAMP * 4000).astype(np.float32)
    values[0, :2], values[1:5], values[5:9], values[9:13] = 65535, np.nan, -3.4e38, -9999
    assert shared_range(np.array([span_of(values, missing=-9999)] * 99 + [(-5, 60000)])) == (0, 4095)
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags[42113] = "-9999"
    file = encode(values, "TIFF", tiffinfo=tags)
    assert checked.decode(file, "", None).span == span_of(values, missing=-9999)
    assert not read_image(file, value_range=(0, 4095))[1:13].any()


@given(st.lists(st.floats(-1e6, 1e6, width=32).map(lambda x: round(x, 3)), min_size=1, max_size=9))
def test_any_values_keep_their_order(numbers):
    values = np.float32([sorted(numbers)])
    for scaling in (shared_range(np.array([span_of(values)])), PER_IMAGE):
        levels = read_image(encode(values, "TIFF"), value_range=scaling)[0, :, 0]
        assert (np.diff(levels.astype(int)) >= 0).all()


@pytest.mark.parametrize(("suffix", "compression"), [(".png", None), (".tif", 1), (".tif", 5)])
@pytest.mark.parametrize("channels", [3, 4])
def test_12_bit_colour_keeps_its_low_bits(suffix, compression, channels):
    cv2 = pytest.importorskip("cv2")
    colours = pixels_of(0, (20, 30))
    stored = np.dstack([colours[..., ::-1].astype(np.uint16) * 16, np.full((20, 30), 65535, np.uint16)])
    options = [cv2.IMWRITE_TIFF_COMPRESSION, compression] if compression else []
    file = cv2.imencode(suffix, stored[..., :channels], options)[1].tobytes()
    assert np.array_equal(read_image(file, value_range=(0, 4080)), colours)
    assert np.array_equal(read_image(file), colours // 16)


@pytest.mark.parametrize("scaling", [None, PER_IMAGE, (-100, 3000)])
@pytest.mark.parametrize("kind", [*KINDS, "widened", "colour", "transparent"])
def test_the_onnx_example_reads_as_pmdg_does(tmp_path, kind, scaling):
    pytest.importorskip("onnxruntime")
    path = tmp_path / "image.tif"
    if kind == "colour":
        pytest.importorskip("cv2").imwrite(str(path), pixels_of(0).astype(np.uint16) * 11)
    elif kind == "transparent":
        Image.fromarray(np.dstack([pixels_of(0), pixels_of(1)[..., 0]])).save(path)
    else:
        black, white, dtype = KINDS.get(kind, (0, 12, np.uint16))
        values = (black + RAMP * (white - black)).astype(dtype)
        Image.fromarray(values * 257 if kind == "widened" else values).save(path)
    theirs = np.int16(runpy.run_path(str(EXAMPLE))["read"](str(path), scaling))
    assert np.abs(theirs - read_image(path, value_range=scaling)).max() <= 1


@pytest.mark.parametrize(
    ("format", "is_named"), [("TIFF", 1), ("GIF", 1), ("PNG", 1), ("WEBP", 1), ("MPO", 0)]
)
def test_dropped_pages_are_named(tmp_path, format, is_named, capsys):
    stack = encode(pixels_of(0), format, save_all=True, append_images=[Image.fromarray(pixels_of(1))])
    data = write(folders(tmp_path / "x", "a", "b"), {"a/stack.tif": stack})
    assert splits(data).findings.details().get("extra_pages", []) == [str(data / "a/stack.tif")] * is_named
    read_image(data / "a/stack.tif")
    assert ("stack.tif has several pages" in capsys.readouterr().err) == is_named


def test_a_file_that_changes_while_it_is_streamed_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PMDG_CACHE_GB", "0")
    images = splits(folders(tmp_path / "x", "a", "b")).train["x"]
    Path(images.path(0)).write_bytes(picture("new"))
    with pytest.raises(PmdgError, match=f"{images.path(0)} has changed"):
        images[0]
