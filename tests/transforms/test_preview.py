import numpy as np
import pytest
from PIL import Image
from transforms.formula_weights import formula_file

from pmdg import PseudoDomains
from pmdg.cli.preview import preview
from pmdg.errors import PmdgError
from pmdg.transforms.networks import weights
from pmdg.transforms.preview import choose_pictures, preview_grid, pseudo_domains_at_hand

SIZE = 32


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for number in range(4):
        pixels = np.random.default_rng(number).integers(256, size=(40, 50, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return folder


def holds(grid, tile):
    corners = np.argwhere((grid == tile[0, 0]).all(2))
    return any(np.array_equal(grid[top : top + SIZE, left : left + SIZE], tile) for top, left in corners)


def test_the_grid_shows_what_training_gets_with_and_without_augmentation(photos):
    pictures = choose_pictures([photos], 2, 0, SIZE)
    spec, kinds = "Org" + "+RC" * 8, ["none", "domainbed"]
    grid = np.asarray(preview_grid(pictures, spec, augmentations=kinds, settings={}, size=SIZE, seed=3))
    for kind in kinds:
        images = PseudoDomains(spec, SIZE, 3, augmentation=kind)(pictures, [0, 1], step=1).images.flatten(
            0, 1
        )
        for tile in images.clamp(0, 1).mul(255).round().byte().permute(0, 2, 3, 1):
            assert holds(grid, tile.numpy())


def test_the_default_needs_no_download_and_names_what_it_leaves_out(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(weights, "download", lambda *arguments, **options: pytest.fail("It downloads."))
    out = tmp_path / "new" / "grid.png"
    preview([photos / "0.png"], out=out, image_size=SIZE)
    assert Image.open(out).format == "PNG"
    assert "ST, CG, ED, TEED." in capsys.readouterr().err
    assert "TEED" in pseudo_domains_at_hand({"teed": {"weights": formula_file("teed")}}).split("+")


def test_a_folder_is_sampled_by_seed_past_unreadable_files(photos):
    (photos / "broken.png").write_bytes(b"no picture")
    assert len(choose_pictures([photos], 9, 0, SIZE)) == 4
    first, again, other = (np.stack(choose_pictures([photos], 3, seed, SIZE)) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        (["0.png"], {"out": "0.png"}, "is read by this command"),
        (["0.png"], {"out": "grid.txt"}, "must end in"),
        (["absent.png"], {}, "No such file"),
        (["."], {"count": 0}, "from 1 to 64"),
        (["."], {"count": 4, "image_size": 2048, "pseudo_domains": "Org+MU+MU+MU"}, "megapixels"),
        (
            ["0.png"],
            {"pseudo_domains": "TEED", "transforms": {"TEED": {"weights": "no.pth"}}},
            "no weight file",
        ),
    ],
)
def test_bad_requests_write_nothing(photos, paths, options, message):
    before = {path: path.read_bytes() for path in photos.iterdir()}
    with pytest.raises(PmdgError, match=message):
        preview(
            [photos / path for path in paths], **options | {"out": photos / options.get("out", "grid.png")}
        )
    assert {path: path.read_bytes() for path in photos.iterdir()} == before
