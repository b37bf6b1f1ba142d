"""The published datasets that pmdg recognises, whatever their layout."""

import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

DEFAULT_EVAL_EVERY = 300
FMOW_REGIONS = ("Asia", "Europe", "Africa", "Americas", "Oceania", "Other")


@dataclass(frozen=True, kw_only=True)
class KnownDataset:
    name: str
    counts: dict[str, int]
    """Images per domain, in DomainBed's order. 0 where no figure is confirmed."""
    images: int
    num_classes: int
    terms: str
    classes: tuple[str, ...] = ()
    """Sorted, so that a copy with numbered classes can be given their names."""
    aliases: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """What other layouts, and DomainBed's tables, call each domain."""
    eval_every: int = DEFAULT_EVAL_EVERY
    has_confirmed_size: bool = True

    @property
    def domains(self) -> tuple[str, ...]:
        return tuple(self.counts)

    def domain_called(self, name: str) -> str | None:
        for domain in self.domains:
            if name_key(name) in map(name_key, (domain, *self.aliases.get(domain, ()))):
                return domain
        return None

    def classes_by_number(self, labels: Collection[str]) -> dict[int, str]:
        """For a copy with these labels. PACS's own split files count from 1, and most copies from 0."""
        counts_from_one = "0" not in labels and str(self.num_classes) in labels
        return dict(enumerate(self.classes, start=int(counts_from_one)))


def name_key(name: str) -> str:
    """Equal for names that differ only in letter case, Unicode form, or space against underscore."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


_NO_LICENCE = "No licence is published; treat it as for research only."
_NON_COMMERCIAL = "Non-commercial research and teaching only."
_MNIST_TERMS = "Made from MNIST, which is quoted as CC BY-SA 3.0."

_DATASETS = (
    KnownDataset(
        name="PACS",
        counts={"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
        images=9991,
        num_classes=7,
        classes=("dog", "elephant", "giraffe", "guitar", "horse", "house", "person"),
        aliases={"art_painting": ("A", "art"), "cartoon": ("C",), "photo": ("P",), "sketch": ("S",)},
        terms=_NO_LICENCE,
    ),
    KnownDataset(
        name="VLCS",
        counts={"Caltech101": 1415, "LabelMe": 2656, "SUN09": 3282, "VOC2007": 3376},
        images=10_729,
        num_classes=5,
        classes=("bird", "car", "chair", "dog", "person"),
        aliases={
            "Caltech101": ("C", "caltech"),
            "LabelMe": ("L",),
            "SUN09": ("S", "sun"),
            "VOC2007": ("V", "pascal", "voc"),
        },
        terms="No licence is published; the terms of its four parent datasets apply.",
    ),
    KnownDataset(
        name="OfficeHome",
        counts={"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357},
        images=15_588,
        num_classes=65,
        aliases={"Art": ("A",), "Clipart": ("C",), "Product": ("P",), "Real World": ("R", "RealWorld")},
        terms=_NON_COMMERCIAL,
    ),
    KnownDataset(
        name="TerraIncognita",
        counts={f"location_{place}": 0 for place in (100, 38, 43, 46)},
        images=24_330,
        num_classes=10,
        classes=(
            "bird",
            "bobcat",
            "cat",
            "coyote",
            "dog",
            "empty",
            "opossum",
            "rabbit",
            "raccoon",
            "squirrel",
        ),
        aliases={f"location_{place}": (f"L{place}", str(place)) for place in (100, 38, 43, 46)},
        terms="Community Data License Agreement (permissive).",
    ),
    KnownDataset(
        name="DomainNet",
        counts=dict.fromkeys(("clipart", "infograph", "painting", "quickdraw", "real", "sketch"), 0),
        images=586_575,
        num_classes=345,
        aliases={
            "clipart": ("clip", "0"),
            "infograph": ("info", "1"),
            "painting": ("paint", "2"),
            "quickdraw": ("quick", "3"),
            "real": ("4",),
            "sketch": ("5",),
        },
        eval_every=1000,
        terms=_NON_COMMERCIAL,
    ),
    KnownDataset(
        name="Office31",
        counts={"amazon": 2817, "dslr": 498, "webcam": 795},
        images=4110,
        num_classes=31,
        aliases={"amazon": ("A",), "dslr": ("D",), "webcam": ("W",)},
        terms=_NO_LICENCE,
    ),
    KnownDataset(
        name="OfficeCaltech",
        counts={"amazon": 958, "caltech": 1123, "dslr": 157, "webcam": 295},
        images=2533,
        num_classes=10,
        aliases={"amazon": ("A",), "caltech": ("C",), "dslr": ("D",), "webcam": ("W",)},
        terms=_NO_LICENCE,
    ),
    KnownDataset(
        name="RotatedMNIST",
        counts={str(angle): 0 for angle in range(0, 90, 15)},
        images=70_000,
        num_classes=10,
        eval_every=100,
        terms=_MNIST_TERMS,
    ),
    KnownDataset(
        name="ColoredMNIST",
        counts=dict.fromkeys(("+90%", "+80%", "-90%"), 0),
        images=70_000,
        num_classes=2,
        eval_every=100,
        terms=_MNIST_TERMS,
    ),
    KnownDataset(
        name="Camelyon17",
        counts={f"hospital_{number}": 0 for number in range(5)},
        images=455_954,
        num_classes=2,
        aliases={f"hospital_{number}": (f"H{number}",) for number in range(5)},
        eval_every=100,
        terms="CC0.",
    ),
    KnownDataset(
        name="FMoW",
        counts={f"region_{number}": 0 for number in range(len(FMOW_REGIONS))},
        images=523_846,
        has_confirmed_size=False,  # The published figure may include the sequestered images.
        num_classes=62,
        aliases={f"region_{number}": (name,) for number, name in enumerate(FMOW_REGIONS)},
        eval_every=100,
        terms="FMoW Challenge Public License.",
    ),
)
KNOWN_DATASETS = {dataset.name: dataset for dataset in _DATASETS}


def recognise(classes_by_domain: Mapping[str, Collection[str]]) -> KnownDataset | None:
    """The dataset that has just these domains. One domain with the right classes is enough."""
    for dataset in KNOWN_DATASETS.values():
        domains = [dataset.domain_called(name) or "" for name in classes_by_domain]
        if sorted(domains) == sorted(dataset.domains) and any(
            _has_classes(dataset, {name_key(name) for name in names}) for names in classes_by_domain.values()
        ):
            return dataset
    return None


def _has_classes(dataset: KnownDataset, names: set[str]) -> bool:
    if len(names) != dataset.num_classes:
        return False
    numbers = set(map(str, dataset.classes_by_number(names)))
    return not dataset.classes or names in (set(dataset.classes), numbers)
