"""Views every kind of dataset as records with named fields. No library is imported to recognise it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pmdg.data.columns import ColumnNames
from pmdg.data.folders.names import PART_NAMES, Part
from pmdg.data.tables.header import header_score
from pmdg.errors import PmdgError

_KINDS = "(image, label) pairs, a torch or Hugging Face dataset, a data frame, or a mapping of these"


@dataclass(frozen=True)
class Records:
    name: str
    """What a message calls them."""
    items: Any
    """Pairs or mappings, by index or as a stream."""
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each field that holds numbers, their names."""
    domain: str = ""
    part: Part = Part.TRAIN

    @property
    def is_stream(self) -> bool:
        # torch's IterableDataset inherits a __getitem__ that only raises.
        is_iterable_dataset = any(kind.__name__ == "IterableDataset" for kind in type(self.items).__mro__)
        return is_iterable_dataset or not _is_indexed(self.items)

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        if self.is_stream:
            return (self._fields(item, index) for index, item in enumerate(self.items))
        return (self[index] for index in range(len(self.items)))

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        try:
            item = self.items[index]
        except OSError as error:
            raise PmdgError(
                f"Cannot read {self.item_name(index)}: {error}. Remove it from the data."
            ) from error
        return self._fields(item, index)

    def item_name(self, index: int) -> str:
        return f"{self.name}[{index}]"

    def _fields(self, item: Any, index: int) -> Mapping[str, Any]:
        if isinstance(item, Mapping):
            return {str(name): value for name, value in item.items()}
        # WILDS adds metadata to each pair.
        if isinstance(item, tuple | list) and len(item) in (2, 3):
            return {"image": item[0], "label": item[1]}
        raise PmdgError(
            f"{self.item_name(index)} is of type {type(item).__name__}, not an (image, label) pair. "
            "For separate images and labels, give zip(images, labels)."
        )


def records_of(
    data: Any, named: ColumnNames, name: str = "data", domain: str = "", part: Part = Part.TRAIN
) -> Iterator[Records]:
    """A mapping's keys are splits if all are named so, as in a `DatasetDict`, and domains otherwise."""
    if isinstance(data, Mapping) and header_score(map(str, data), named) == 2:
        yield Records(name, _rows_of_columns(data, name), {}, domain, part)
    elif isinstance(data, Mapping):
        are_splits = all(str(key).lower() in PART_NAMES for key in data)
        if domain and not are_splits:
            raise PmdgError(f"The keys of {name} must be train, validation or test, since it is one domain.")
        for key, value in data.items():
            place = (domain, PART_NAMES[key.lower()]) if are_splits else (str(key), part)
            yield from records_of(value, named, f"{name}[{key!r}]", *place)
    elif hasattr(data, "cumulative_sizes"):  # The members of a ConcatDataset each have their own classes.
        for index, member in enumerate(data.datasets):
            yield from records_of(member, named, f"{name}.datasets[{index}]", domain, part)
    elif hasattr(data, "features") and hasattr(data, "cast_column"):
        yield Records(name, *_from_hugging_face(data), domain, part)
    elif (rows := _rows_of_frame(data)) is not None:
        yield Records(name, rows, {}, domain, part)
    elif isinstance(data, str | bytes) or not (isinstance(data, Iterable) or _is_indexed(data)):
        raise PmdgError(f"{name} is of type {type(data).__name__}. Give {_KINDS}.")
    elif hasattr(data, "batch_sampler"):
        raise PmdgError(f"{name} is a DataLoader, which gives batches. Give its .dataset.")
    else:
        yield Records(name, _files_of(data) or data, {"label": _class_names(data)}, domain, part)


def _is_indexed(data: Any) -> bool:
    return hasattr(data, "__getitem__") and hasattr(data, "__len__") and not hasattr(data, "iloc")


def _rows_of_columns(columns: Mapping[Any, Any], name: str) -> list[dict[Any, Any]]:
    if len({len(column) for column in columns.values()}) > 1:
        raise PmdgError(f"The columns of {name} differ in length.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _rows_of_frame(data: Any) -> list[dict[Any, Any]] | None:
    """For pandas, Polars and Arrow."""
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return list(data.astype(object).where(data.notna(), None).to_dict("records"))
    for method in ("to_dicts", "to_pylist"):
        if hasattr(data, method):
            return list(getattr(data, method)())
    return None


def _from_hugging_face(dataset: Any) -> tuple[Any, dict[str, Sequence[str]]]:
    """Takes the images undecoded, unless the dataset has a transform, which needs them decoded."""
    features = dataset.features or {}
    if getattr(dataset, "format", {}).get("type") != "custom":
        dataset = dataset.with_format(None)
        for name, feature in features.items():
            if type(feature).__name__ == "Image":
                dataset = dataset.cast_column(name, type(feature)(decode=False))
    return dataset, {name: feature.names for name, feature in features.items() if hasattr(feature, "names")}


def _files_of(dataset: Any) -> list[tuple[str, int]] | None:
    """The paths in a plain `ImageFolder`, so that they are read as those of any folder are."""
    is_plain = type(dataset).__name__ == "ImageFolder" and not (dataset.transform or dataset.target_transform)
    return dataset.samples if is_plain and dataset.loader.__module__.startswith("torchvision") else None


def _class_names(dataset: Any) -> Sequence[str]:
    if getattr(dataset, "target_transform", None):  # Its numbers are no longer places in `classes`.
        return ()
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        return _class_names(dataset.dataset)
    classes = getattr(dataset, "classes", None)
    return () if classes is None else list(map(str, classes))
