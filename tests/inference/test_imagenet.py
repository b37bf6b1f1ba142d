"""The ImageNet suite on miniature sets. Most tests use a model that answers by a picture's colour."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import ImageNetInfo

from pmdg.cli.imagenet import print_suite
from pmdg.errors import PmdgError
from pmdg.evaluation.imagenet import sets as imagenet_sets
from pmdg.evaluation.imagenet.folders import find_sets
from pmdg.evaluation.imagenet.sets import ALEXNET_ERRORS, VARIANTS, wordnet_ids
from pmdg.evaluation.imagenet.suite import Figure, score_suite
from pmdg.inference import storage
from pmdg.inference.framing import Framing
from pmdg.inference.model import Model

IDS = ImageNetInfo().label_names()
# Their order as text differs from their order as numbers. IN-R and IN-A have all three, and neither has 0.
CLASSES = (6, 11, 105)


class ColourReader(torch.nn.Module):
    """Its first choice is the index in the red channel, and its second the index in the green one."""

    def __init__(self, indices):
        super().__init__()
        self.register_buffer("indices", torch.tensor(indices))
        self.seen = []

    def forward(self, images):
        self.seen += images.mul(255).round().permute(0, 2, 3, 1)
        first, second, _ = images.mean((2, 3)).mul(255).round().T[..., None]
        return 2.0 * (self.indices == first) + (self.indices == second)


def colour_model(indices=range(1000), framing=None):
    classes = tuple(IDS[index] for index in indices)
    return Model(ColourReader(list(indices)), classes, framing or Framing(8, 0.875), torch.device("cpu"))


def write_cell(folder, correct=3, name=IDS.__getitem__, decoy=False):
    """One picture per class. With `decoy`, class 0 is each picture's first choice and its own the second."""
    for number, index in enumerate(CLASSES):
        (folder / name(index)).mkdir(parents=True, exist_ok=True)
        answer = index if number < correct else 13
        colour = (0, answer, 0) if decoy else (answer, 0, 0)
        Image.new("RGB", (10, 8), colour).save(folder / name(index) / "picture.png")


def accuracies(suite):
    return {name: result.accuracy.value for name, result in suite.sets.items()}


@pytest.fixture
def cli(capsys):
    def run(root, as_json):
        print_suite(colour_model(), root, as_json)
        return capsys.readouterr().out

    return run


def test_the_whole_table_and_what_a_missing_cell_does_to_it(tmp_path, monkeypatch):
    for variant in VARIANTS:
        monkeypatch.setitem(variant.__dict__, "images", 3)
    for folder, correct in [
        ("imagenet/val", 3),
        ("imagenet-r", 2),
        ("imagenet-a", 0),
        ("sketch", 1),
        ("imagenetv2-matched-frequency-format-val", 3),
        ("Stylized-ImageNet/val", 1),
        ("imagenet/train", 0),
        ("imagenet-c/extra/spatter/1", 0),
    ]:
        write_cell(tmp_path / folder, correct)
    for level in range(1, 6):
        for corruption in ALEXNET_ERRORS:
            group = "weather" if corruption == "fog" else ""
            write_cell(tmp_path / "imagenet-c" / group / corruption / str(level), 0 if group else 2)
        for corruption in imagenet_sets._C_BAR_CORRUPTIONS:
            write_cell(tmp_path / "ImageNet-C-Bar" / corruption / f"{level * 2.35:g}", 3 * (level > 1))

    suite = score_suite(colour_model(), tmp_path)
    expected = {"IN": 1, "IN-C": 28 / 45, "IN-R": 2 / 3, "IN-A": 0, "IN-C-bar": 0.8}
    expected |= {"IN-Sketch": 1 / 3, "IN-V2": 1, "Stylized-IN": 1 / 3}
    assert accuracies(suite) == pytest.approx(expected)
    assert suite.average == Figure(pytest.approx(sum(expected.values()) / 8), partial=False)
    assert suite.ood_average == Figure(pytest.approx((sum(expected.values()) - 1) / 7), partial=False)
    ratios = [(1 if name == "fog" else 1 / 3) / error for name, error in ALEXNET_ERRORS.items()]
    assert suite.mce == Figure(pytest.approx(np.mean(ratios)), partial=False)

    shutil.rmtree(tmp_path / "imagenet")
    suite = score_suite(colour_model(), tmp_path)
    assert (suite.average.partial, suite.ood_average.partial) == (True, False)

    shutil.rmtree(tmp_path / "imagenet-c" / "snow" / "4")
    shutil.rmtree(tmp_path / "ImageNet-C-Bar" / "sparkles" / "4.7")
    suite = score_suite(colour_model(), tmp_path)
    assert suite.sets["IN-C"].shortfalls == ["missing snow/4"]
    assert suite.sets["IN-C-bar"].shortfalls == ["missing sparkles (has 4 of 5 severities)"]
    assert suite.mce.partial and suite.ood_average.partial


def test_only_the_classes_of_r_and_a_compete(tmp_path):
    for folder in ("imagenet/val", "imagenet-r", "imagenet-a"):
        write_cell(tmp_path / folder, decoy=True)
    assert accuracies(score_suite(colour_model(), tmp_path)) == {"IN": 0, "IN-R": 1, "IN-A": 1}
    assert len(set(wordnet_ids("imagenet_r")) & set(wordnet_ids("imagenet_a"))) == 86


@pytest.mark.parametrize(
    ("folder", "root", "name"),
    [
        ("val", "", "IN"),
        ("ILSVRC2012/val", "", "IN"),
        ("ILSVRC/Data/CLS-LOC/val", "", "IN"),
        ("imagenet/val", "imagenet", "IN"),
        ("imagenet/val", "imagenet/val", "IN"),
        ("stylized_imagenet/val", "stylized_imagenet", "Stylized-IN"),
        ("datasets/ImageNet_R/imagenet-r", "", "IN-R"),
        ("imagenet/imagenet-a", "", "IN-A"),
        ("ImageNet-Sketch/sketch", "", "IN-Sketch"),
        ("imagenet/sketch", "", "IN-Sketch"),
        ("imagenet-v2/imagenetv2-matched-frequency", "", "IN-V2"),
        ("imagenet-c\N{COMBINING MACRON}/sparkles/1", "", "IN-C-bar"),
        ("imagenetv2-top-images-format-val", "", None),
        ("imagenet-100/val", "", None),
    ],
)
def test_sets_are_found_by_their_usual_names(tmp_path, folder, root, name):
    write_cell(tmp_path / folder)
    write_cell(tmp_path / folder / ".ipynb_checkpoints")
    found = [(each.variant.name, len(each.cells)) for each in find_sets(tmp_path / root) if each.cells]
    assert found == ([(name, 1)] if name else [])


def test_numbers_are_class_indices(tmp_path):
    write_cell(tmp_path / "imagenetv2", name=str)
    write_cell(tmp_path / "imagenet-r", name=lambda index: str(wordnet_ids("imagenet_r").index(IDS[index])))
    assert accuracies(score_suite(colour_model(), tmp_path)) == {"IN-R": 1, "IN-V2": 1}


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["imagenetv2/1", "imagenetv2/1000"], "not indices"),
        (["imagenet-r/6", "imagenet-r/11"], "could count"),
        ([f"imagenet-r/{IDS[0]}"], "not one of the 200"),
        ([f"imagenet/val/{IDS[0]}", "imagenet/val/tench"], "tench is not one of the 1,000"),
        ([f"imagenet/val/{IDS[0]}", f"ilsvrc2012/val/{IDS[0]}"], "Both"),
        (["imagenet/val"], "has no folders CLASS"),
        (["sketch/dog"], "no folder such as imagenet-sketch"),
    ],
)
def test_what_cannot_be_labelled_is_refused_with_its_cause(tmp_path, folders, message):
    for folder in folders:
        (tmp_path / folder).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(tmp_path / folder / "picture.png")
    with pytest.raises(PmdgError, match=message):
        score_suite(colour_model(), tmp_path)


def test_classes_are_matched_to_the_models_by_name(tmp_path):
    write_cell(tmp_path / "imagenet-r")
    result = score_suite(colour_model([105, 0, 6]), tmp_path).sets["IN-R"]
    assert (result.accuracy, result.images, result.unknown_classes) == (Figure(1, partial=True), 2, 198)
    with pytest.raises(PmdgError, match="WordNet ids"):
        score_suite(replace(colour_model([0, 1]), classes=("cat", "dog")), tmp_path)


@pytest.mark.parametrize("side", [224, 230])
def test_corrupted_images_reach_the_network_without_a_resize(tmp_path, side):
    pixels = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    folder = tmp_path / "imagenet-c" / "snow" / "1" / IDS[0]
    folder.mkdir(parents=True)
    Image.fromarray(pixels).save(folder / "picture.png")
    model = colour_model(framing=Framing(224, 0.875))
    score_suite(model, tmp_path)
    margin = (side - 224) // 2
    np.testing.assert_array_equal(model.classifier.seen[0], pixels[margin:, margin:][:224, :224])


def test_finished_cells_are_kept_until_the_model_or_their_files_change(tmp_path, monkeypatch):
    root = tmp_path / "root"
    monkeypatch.setenv("PMDG_CACHE", str(tmp_path / "cache"))
    write_cell(root / "imagenet" / "val")
    write_cell(root / "imagenet-r", correct=2)
    before = sorted(root.rglob("*"))

    def interrupt_second_cell(module, inputs):
        if module.seen:
            raise KeyboardInterrupt

    model = colour_model()
    model.classifier.register_forward_pre_hook(interrupt_second_cell)
    with pytest.raises(KeyboardInterrupt):
        score_suite(model, root)

    def images_scored(model, expected_r=2 / 3):
        assert accuracies(score_suite(model, root)) == {"IN": 1, "IN-R": expected_r}
        return len(model.classifier.seen)

    assert images_scored(colour_model()) == 3
    assert images_scored(colour_model()) == 0
    for entry in (tmp_path / "cache" / "imagenet-suite").iterdir():
        entry.write_text("[3, ")
    assert images_scored(colour_model()) == 6
    assert images_scored(colour_model(framing=Framing(8))) == 6
    retrained = colour_model()
    retrained.classifier.indices[999] = -1
    assert images_scored(retrained) == 6
    write_cell(root / "imagenet-r", correct=3)
    assert images_scored(colour_model(), expected_r=1) == 3
    assert sorted(root.rglob("*")) == before


def test_the_output_names_what_is_missing_or_unreadable(tmp_path, cli):
    write_cell(tmp_path / "imagenet" / "val", correct=2)
    write_cell(tmp_path / "imagenet-c" / "fog" / "2")
    (tmp_path / "imagenet" / "val" / IDS[6] / "broken.JPEG").write_bytes(b"no picture")

    result = json.loads(cli(tmp_path, as_json=True))
    assert result["accuracy"] == {"IN": 2 / 3, "IN-C": 1}
    assert result["partial"] == ["IN", "IN-C", "average", "ood_average", "mce"]
    assert result["cells"] == {"IN-C": {"fog/2": 1}}
    assert len(result["missing"]) == 6

    text = cli(tmp_path, as_json=False)
    for part in ("66.7%*", "83.3%*", "mCE: 0.0*", "fog/1", "IN-A is missing", "unreadable files left out: 1"):
        assert part in text


def test_published_weights_score_alike_under_each_labelling(tmp_path, shared):
    try:
        model = storage.load("timm:resnet18.tv_in1k", device="cpu", precision="fp32")
    except PmdgError as error:
        pytest.skip(str(error))
    subset = wordnet_ids("imagenet_r")
    chosen = [
        folder for folder in sorted((shared / "data" / "imagenet-sample").iterdir()) if folder.name in subset
    ]
    schemes = {
        "ids": {"imagenet/val": str, "imagenetv2": str, "imagenet-r": str},
        "numbers": {"imagenet/val": IDS.index, "imagenetv2": IDS.index, "imagenet-r": IDS.index},
        "own numbers": {"imagenet-r": subset.index},
    }
    found = {}
    for scheme, sets in schemes.items():
        for folder, name in sets.items():
            for source in chosen[::4]:
                shutil.copytree(
                    source, tmp_path / scheme / folder / str(name(source.name)), copy_function=shutil.copyfile
                )
        found[scheme] = accuracies(score_suite(model, tmp_path / scheme))
    assert found["ids"] == found["numbers"]
    assert (
        found["ids"]["IN-R"]
        == found["own numbers"]["IN-R"]
        >= found["ids"]["IN"]
        == found["ids"]["IN-V2"]
        > 0.5
    )
