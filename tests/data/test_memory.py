"""Data given as objects reads as the same data in a folder does."""

import gc
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from data.builders import encode, pixels_of, write
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from pmdg.data import IN_MEMORY, load_labelled, read_image
from pmdg.data.columns import ColumnNames
from pmdg.data.sources import open_listing
from pmdg.errors import PmdgError

LABELS = ["cat"] * 3 + ["dog"] * 3
PIXELS = [pixels_of(number) for number in range(6)]
EXPECTED = [(pixels.tobytes(), label) for pixels, label in zip(PIXELS, LABELS, strict=True)]


@pytest.fixture
def paths(tmp_path):
    names = [f"{label}/{number}.png" for number, label in enumerate(LABELS)]
    write(tmp_path, dict(zip(names, map(encode, PIXELS), strict=True)))
    return [tmp_path / name for name in names]


def pairs(images, labels=LABELS):
    return list(zip(images, labels, strict=True))


def content(domain):
    return [
        (read_image(domain.store.read(key)).tobytes(), domain.classes[label])
        for key, label in zip(domain.keys, domain.labels, strict=True)
    ]


def image_folder(paths, *steps):
    return ImageFolder(paths[0].parents[1], transforms.Compose(steps) if steps else None)


class Stream(IterableDataset):
    def __iter__(self):
        return ({"picture": pixels, "class": label} for pixels, label in pairs(PIXELS))


FORMS = {
    "paths": pairs,
    "arrays": lambda paths: pairs(PIXELS),
    "bytes": lambda paths: pairs(map(encode, PIXELS)),
    "Pillow": lambda paths: pairs(map(Image.fromarray, PIXELS)),
    "iterator": lambda paths: zip(PIXELS, LABELS, strict=True),
    "stream": lambda paths: Stream(),
    "ImageFolder": image_folder,
    "tensors": lambda paths: image_folder(paths, transforms.ToTensor()),
    "subsets": lambda paths: ConcatDataset([Subset(image_folder(paths), own) for own in ([0], range(1, 6))]),
    "pandas": lambda paths: pd.DataFrame({"path": paths, "label": pd.Categorical(LABELS)}, index=[7] * 6),
    "pandas of arrays": lambda paths: pd.DataFrame({"file": "gone.png", "x": PIXELS, "label": LABELS}),
    "Arrow": lambda paths: pa.table({"image": list(map(encode, PIXELS)), "label": LABELS}),
    "columns": lambda paths: {"images": np.stack(PIXELS), "labels": np.array(LABELS)},
}


@pytest.mark.parametrize("form", FORMS)
def test_same_from_each_form(form, paths):
    listing = open_listing(FORMS[form](paths))
    assert listing.location == IN_MEMORY and content(listing.domains["data"]) == EXPECTED
    images = load_labelled(FORMS[form](paths), classes=["cat", "dog"], image_size=8).sets["data"]
    assert [image.tobytes() for image in images] == [pixels for pixels, _ in EXPECTED]


def test_hugging_face():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(
        {"img": datasets.Image(), "label": datasets.ClassLabel(names=["dog", "cat"])}
    )
    columns = {
        "img": [{"bytes": encode(pixels), "path": None} for pixels in PIXELS],
        "label": [1] * 3 + [0] * 3,
    }
    dataset = datasets.Dataset.from_dict(columns, features)
    for form in (
        dataset,
        dataset.with_format("torch"),
        dataset.with_transform(dict),
        dataset.to_iterable_dataset(),
    ):
        assert content(open_listing(form).domains["data"]) == EXPECTED
    both = datasets.DatasetDict(train=dataset.select([0, 3]), test=dataset.select([1]))
    assert open_listing(both).domains["data"].parts.tolist() == [0, 2, 0]


def test_domains_splits_and_groups():
    frame = pd.DataFrame({"image": PIXELS, "kind": pd.array([1, 1, None, 2, 2, 2]), "owner": list("abcbaa")})
    data = {"night": {"train": frame[:4], "val": frame[4:]}, "day": pairs(PIXELS)}
    listing = open_listing(data, ColumnNames(label="kind", group="owner", are_optional=True))
    night = listing.domains["night"]
    assert list(listing.domains) == ["day", "night"] and night.classes == ["1", "2"]
    assert night.parts.tolist() == [0, 0, 0, 1, 1]
    assert (night.groups - night.groups[0]).tolist() == [0, 1, 1, 0, 0]
    assert listing.findings.details() == {"unlabelled": ["data['night']['train'][2]"]}


def test_tensor_labels_are_numbers():
    dataset = TensorDataset(torch.from_numpy(np.stack(PIXELS)).permute(0, 3, 1, 2), torch.arange(6) // 3)
    assert open_listing(dataset).domains["data"].classes == ["0", "1"]


def test_the_cache_follows_the_content(paths):
    def identity(images):
        domain = open_listing(pairs(images)).domains["data"]
        return domain.store.origin, domain.store.stamp(domain.keys)

    assert identity(PIXELS) == identity([Image.fromarray(pixels) for pixels in PIXELS])
    assert identity(PIXELS) != identity([PIXELS[0] ^ 1, *PIXELS[1:]])
    before = identity(paths)
    paths[0].write_bytes(b"changed")
    assert identity(paths) != before


@pytest.mark.parametrize("as_stream", [False, True])
def test_no_decoded_image_is_kept(as_stream):
    made = []

    class Made:
        def __len__(self):
            return 6

        def __getitem__(self, index):
            made.append(weakref.ref(pixels := PIXELS[index].copy()))
            return pixels, LABELS[index]

    listing = open_listing(iter(Made()) if as_stream else Made())
    gc.collect()
    assert not any(image() is not None for image in made) and content(listing.domains["data"]) == EXPECTED


def test_opened_pillow_images_stay_unloaded(paths):
    with Image.open(paths[0]) as image:
        assert content(open_listing([(image, "cat")]).domains["data"]) == EXPECTED[:1] and image.tile


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda paths: image_folder(paths, transforms.RandomHorizontalFlip()), "without random transforms"),
        (
            lambda paths: image_folder(paths, transforms.ToTensor(), transforms.Normalize(0.5, 0.5)),
            r"data\[0\].*without Normalize",
        ),
        (lambda paths: DataLoader(pairs(PIXELS)), r"Give its \.dataset"),
        (lambda paths: PIXELS, r"not an \(image, label\) pair"),
        (lambda paths: pairs(PIXELS, np.eye(6)), "one name or number"),
        (lambda paths: pairs(LABELS, PIXELS), "label"),
        (lambda paths: pd.DataFrame({"path": paths}), "--label-column"),
        (lambda paths: {"day": []}, r"data\['day'\] is empty"),
        (lambda paths: {"day": "photos/"}, "of type str"),
        (lambda paths: None, "of type NoneType"),
    ],
)
def test_unusable_data_names_its_cause(make, cause, paths):
    torch.manual_seed(0)
    with pytest.raises(PmdgError, match=cause):
        open_listing(make(paths))
