"""Sorts runs into methods: the sets of runs that may be averaged, which are the rows of a table."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pmdg.config import AUTO, Role, settings_with
from pmdg.reports import domainbed
from pmdg.reports.records import Dataset, Record

_SETTINGS_OF_A_DATASET = (*settings_with(Role.OF_DATASET), "other_targets")


class Pair(NamedTuple):
    sources: tuple[str, ...]
    target: str


class Label(NamedTuple):
    algorithm: str
    pseudo_domains: str
    variant: str = ""
    """The settings in which the method differs from others in the report."""

    def __str__(self) -> str:
        return f"{self.algorithm} on {self.pseudo_domains}" + (f" ({self.variant})" if self.variant else "")


@dataclass(eq=False)
class MethodRuns:
    """Runs on the same data with the same settings, apart from domains, seeds and the random search."""

    dataset: Dataset
    settings: dict[str, Any]
    hparams: dict[str, Any]
    label: Label
    runs: dict[Pair, dict[tuple[int, int], Record]] = field(default_factory=dict)
    """For each pair, the run of each (seed, hyperparameter seed)."""

    def add(self, record: Record) -> None:
        sources = tuple(sorted(record.sources))
        for target in record.targets:
            runs = self.runs.setdefault(Pair(sources, target), {})
            rival = runs.get((record.seed, record.hparams_seed))
            # A repeated run counts once, or it would shrink the standard error.
            if rival is None or _usefulness(record) > _usefulness(rival):
                runs[record.seed, record.hparams_seed] = record

    def records(self) -> list[Record]:
        return list(dict.fromkeys(record for runs in self.runs.values() for record in runs.values()))

    @property
    def from_domainbed(self) -> bool:
        return self.dataset.fingerprint == domainbed.FINGERPRINT


def _usefulness(record: Record) -> tuple[bool, bool]:
    return record.state == "finished", record.tracks_targets


def group_methods(records: Iterable[Record], names: Mapping[str, str] | None = None) -> list[MethodRuns]:
    families: dict[Hashable, dict[str, MethodRuns]] = defaultdict(dict)
    datasets: dict[Hashable, Dataset] = {}
    for record in sorted(records, key=lambda record: record.hparams is None):
        # A copy of the same images under another name is the same dataset.
        name, fingerprint, domains = record.dataset
        known_by_name = fingerprint in ("", domainbed.FINGERPRINT)
        dataset = datasets.setdefault((name * known_by_name, fingerprint, domains), record.dataset)

        label = Label(record.algorithm, record.pseudo_domains)
        family = families[dataset, label, _key(record.settings)]
        hparams = record.hparams
        if hparams is None:  # A random draw made outside a sweep joins the defaults, if that is unambiguous.
            hparams = next(iter(family.values())).hparams if len(family) == 1 else {"hparams": "random"}
        key = _key(hparams)
        if key not in family:
            family[key] = MethodRuns(dataset, record.settings, hparams, label)
        family[key].add(record)

    methods = [method for family in families.values() for method in family.values()]
    _name_variants(methods)
    for method in methods:
        method.label = method.label._replace(**_display_names(method.label, names or {}))
    return sorted(methods, key=lambda method: (method.dataset, _reading_order(method.label)))


def _display_names(label: Label, names: Mapping[str, str]) -> dict[str, str]:
    transforms = label.pseudo_domains.rstrip("†‡")
    renamed = "+".join(names.get(name, name) for name in transforms.split("+"))
    marks = label.pseudo_domains.removeprefix(transforms)
    return {"algorithm": names.get(label.algorithm, label.algorithm), "pseudo_domains": renamed + marks}


def _key(values: dict[str, Any]) -> str:
    return repr(sorted(values.items()))


def _reading_order(label: Label) -> Any:
    """The baseline comes first."""
    return label.algorithm != "ERM", label.algorithm.casefold(), label.pseudo_domains != "Org", label


def _name_variants(methods: Sequence[MethodRuns]) -> None:
    """Labels each method with the settings that tell it from those it is compared with."""
    settings = _varying(methods, lambda method: method.settings, _setting_peers)
    hparams = _varying(methods, lambda method: method.hparams, _hparam_peers)
    for method in methods:
        variant = [describe(name, value) for name, value in (*settings[method], *hparams[method])]
        method.label = method.label._replace(variant=", ".join(variant))


def _setting_peers(method: MethodRuns, name: str) -> Hashable:
    if name in _SETTINGS_OF_A_DATASET:
        return method.dataset
    transform, is_of_transform, _ = name.rpartition(".")
    if is_of_transform and {transform, AUTO}.isdisjoint(method.label.pseudo_domains.rstrip("†‡").split("+")):
        return method
    return method.from_domainbed


def _hparam_peers(method: MethodRuns, name: str) -> Hashable:
    return method.dataset, method.label.algorithm


def _varying(
    methods: Sequence[MethodRuns],
    values_of: Callable[[MethodRuns], dict[str, Any]],
    peers_of: Callable[[MethodRuns, str], Hashable],
) -> dict[MethodRuns, list[tuple[str, Any]]]:
    """For each method, the values that not all of its peers share."""
    varying: dict[MethodRuns, list[tuple[str, Any]]] = {method: [] for method in methods}
    for name in dict.fromkeys(name for method in methods for name in values_of(method)):
        seen = defaultdict(set)
        for method in methods:
            seen[peers_of(method, name)].add(repr(values_of(method).get(name)))
        for method in methods:
            if len(seen[peers_of(method, name)]) > 1 and name in values_of(method):
                varying[method].append((name, values_of(method)[name]))
    return varying


def describe(name: str, value: Any) -> str:
    """A setting as it would be typed."""
    if name == "backbone":
        return str(value)
    return f"{name}={str(value).lower() if isinstance(value, bool) else value}"
