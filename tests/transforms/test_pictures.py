import numpy as np
import pytest
from PIL import Image
from transforms.steps import noise

from pmdg import PmdgError, PseudoDomains
from pmdg.transforms.core import pictures
from pmdg.transforms.core.fractals import fractal
from pmdg.transforms.core.pictures import Fractals, PictureFolder
from pmdg.transforms.methods.ipmix import IPMix


def test_fractals_are_varied_and_repeatable():
    made = [fractal(index) for index in range(20)]
    assert {(picture.shape, picture.dtype.name) for picture in made} == {((256, 256, 3), "uint8")}
    assert min(picture.std(axis=(0, 1)).mean() for picture in made) > 5
    assert len({picture.tobytes() for picture in made}) == 20
    assert np.array_equal(made[6:8], [fractal(6), fractal(7)])


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:999], lambda data: data[1::-1] * 2 + data[4:]]
)
def test_a_fractal_is_cached_and_a_damaged_one_rebuilt(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("PMDG_CACHE", str(tmp_path))
    expected = Fractals().get(3, 224)
    (file,) = tmp_path.glob("*/*")
    sound = file.read_bytes()
    file.write_bytes(damage(sound))
    assert np.array_equal(Fractals().get(3, 224), expected)
    assert file.read_bytes() == sound
    monkeypatch.delattr(pictures, "fractal")
    assert np.array_equal(Fractals().get(3, 224), expected)


def test_fractals_need_no_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PMDG_CACHE", str(tmp_path / "file"))
    assert np.array_equal(Fractals().get(0, 224).ravel(), fractal(0).ravel())


@pytest.mark.parametrize(
    ("shape", "scaled"), [((1, 1), (64, 64)), ((300, 450), (64, 96)), ((5000, 2), (256, 64))]
)
def test_a_users_picture_is_scaled_to_the_image(shape, scaled, tmp_path):
    Image.fromarray(noise(*shape)).save(tmp_path / "picture.png")
    assert PictureFolder(str(tmp_path)).get(0, 56).shape == (scaled[0], 3 * scaled[1])


def test_pictures_beyond_the_memory_budget_are_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "_BYTES_KEPT", 64 * 64 * 3)
    for index in range(2):
        Image.fromarray(noise(64, 64, index)).save(tmp_path / f"{index}.png")
    folder = PictureFolder(str(tmp_path))
    assert [folder.get(index, 56) is folder.get(index, 56) for index in range(2)] == [True, False]


def test_a_bad_folder_is_refused_at_the_start(tmp_path):
    with pytest.raises(PmdgError, match="No such"):
        PseudoDomains([IPMix(pictures=str(tmp_path / "absent"))])
    with pytest.raises(PmdgError, match="no mixing pictures"):
        PseudoDomains([IPMix(pictures=str(tmp_path))])
    (tmp_path / "broken.jpg").write_text("not a picture")
    with pytest.raises(PmdgError, match=r"broken\.jpg"):
        PseudoDomains([IPMix(pictures=str(tmp_path))])
