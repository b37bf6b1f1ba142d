"""The images that a run trains, validates and tests on."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pmdg.config import Config
from pmdg.data.checked import CheckedDomain, ValueRange, check_together
from pmdg.data.columns import ColumnNames
from pmdg.data.findings import Findings
from pmdg.data.fingerprints import fingerprint
from pmdg.data.images import stored_side
from pmdg.data.imageset import ImageSet
from pmdg.data.known import DEFAULT_EVAL_EVERY, name_key
from pmdg.data.labelled import label, require_readable, usable
from pmdg.data.listing import Listing, Part
from pmdg.data.sources import open_listing
from pmdg.errors import PmdgError
from pmdg.runtime.random import seed_hash


@dataclass(frozen=True, kw_only=True)
class Splits:
    name: str
    location: str
    """An absolute path, or the name of a known dataset."""
    domains: tuple[str, ...]
    classes: tuple[str, ...]
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    """Domain names and absolute paths."""
    train: dict[str, ImageSet]
    validation: dict[str, ImageSet]
    test: dict[str, ImageSet]
    target_holdout: dict[str, ImageSet]
    """The held-out share of each target that has one."""
    fingerprint: str
    """Of the whole dataset's content."""
    training_fingerprint: str
    """Of the training and validation images, in order. A run can resume only while this is unchanged."""
    value_range: ValueRange | None
    """The values of deep source images that become black and white."""
    eval_every: int
    findings: Findings


@dataclass(frozen=True)
class _Share:
    """Some images of a checked domain."""

    checked: CheckedDomain
    images: ImageSet

    @property
    def digests(self) -> np.ndarray:
        return self.checked.digests[self.images.indices]

    def take(self, indices: np.ndarray) -> "_Share":
        return _Share(self.checked, usable(self.images.subset(indices)))

    def without(self, digests: np.ndarray, findings: Findings, kind: str) -> "_Share":
        is_copy = np.isin(self.digests, digests)
        findings.add(kind, sorted(map(self.images.path, np.flatnonzero(is_copy).tolist())))
        return self.take(~is_copy)


def domainbed_split(count: int, seed: int, position: int, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """The kept and the held-out indices of the domain at `position`."""
    order = np.arange(count)
    np.random.RandomState(seed_hash(seed, position)).shuffle(order)
    held_out = int(count * fraction)
    return order[held_out:], order[:held_out]


def load_splits(config: Config) -> Splits:
    listing = open_listing(config.data, _columns(config))
    sources = _choose_sources(listing, config)
    targets, outside = _choose_targets(listing, config, sources)
    given_validation = None if config.validation is None else _open_other(config.validation, config)

    splitter = _Splitter(listing, config, sources)
    train, validation = splitter.split_sources(given_validation)
    test, holdout = splitter.split_targets(targets, outside, seen=[*train.values(), *validation.values()])
    if config.max_train_images:
        share = max(config.max_train_images // len(sources), 1)
        train = {name: kept.take(np.arange(len(kept.images))[:share]) for name, kept in train.items()}
    untrained = np.setdiff1d(
        np.arange(len(splitter.classes)), np.concatenate([share.images.labels for share in train.values()])
    )
    listing.findings.add("untrained_class", (splitter.classes[place] for place in untrained))

    digest = hashlib.sha256()
    for kept in (*train.values(), *validation.values()):
        digest.update(kept.digests.tobytes() + kept.images.labels.tobytes())
    return Splits(
        name=listing.name,
        location=listing.location,
        domains=tuple(listing.domains),
        classes=splitter.classes,
        sources=sources,
        targets=(*targets, *(other.location for other in outside)),
        train=_image_sets(train),
        validation=_image_sets(validation),
        test=_image_sets(test),
        target_holdout=_image_sets(holdout),
        fingerprint=fingerprint([splitter.checked[name] for name in listing.domains]),
        training_fingerprint=digest.hexdigest()[:16],
        value_range=splitter.checked[sources[0]].value_range,
        eval_every=listing.known.eval_every if listing.known else DEFAULT_EVAL_EVERY,
        findings=listing.findings,
    )


def _image_sets(shares: dict[str, _Share]) -> dict[str, ImageSet]:
    return {name: replace(share.images, name=name) for name, share in shares.items() if len(share.images)}


def _choose_sources(listing: Listing, config: Config) -> tuple[str, ...]:
    if not config.source and len(listing.domains) > 1:
        raise PmdgError(
            f"{listing.name} has several domains. Choose one with --source: {', '.join(listing.domains)}."
        )
    chosen = {listing.domain_called(name) for name in config.source}
    return tuple(name for name in listing.domains if name in chosen or not chosen)


def _choose_targets(
    listing: Listing, config: Config, sources: tuple[str, ...]
) -> tuple[list[str], list[Listing]]:
    """The targets among the dataset's domains, and those given by path."""
    if not config.target:
        return [name for name in listing.domains if name not in sources], []
    chosen, outside = set(), {}
    for target in config.target:
        try:
            chosen.add(listing.domain_called(target))
        except PmdgError:
            if Path(target).name == target and not Path(target).exists():
                raise
            other = _open_other(target, config)
            outside[other.location] = other
    if both := sorted(chosen.intersection(sources)):
        raise PmdgError(f"{both[0]} cannot be both a source and a target.")
    return [name for name in listing.domains if name in chosen], list(outside.values())


def _open_other(data: str, config: Config) -> Listing:
    return open_listing(data, replace(_columns(config), are_optional=True))


def _columns(config: Config) -> ColumnNames:
    return ColumnNames(config.domain_column, config.image_column, config.label_column, config.group_column)


class _Splitter:
    def __init__(self, listing: Listing, config: Config, sources: tuple[str, ...]) -> None:
        self._listing, self._config, self._sources = listing, config, sources
        self._findings = listing.findings
        # Sources come first: they have first claim on the cache, and their faults show soonest.
        self.checked = check_together(
            {name: listing.domains[name] for name in sources}, stored_side(config.image_size)
        )
        self._check_alike = self.checked[sources[0]].check_alike
        self.classes = self._source_classes()
        for name, domain in listing.domains.items():
            if name not in sources:
                self.checked[name] = self._check_alike(domain)
        self._own_tests: dict[str, _Share] = {}

    def _source_classes(self) -> tuple[str, ...]:
        spellings: dict[str, str] = {}
        for checked in self.checked.values():
            require_readable(checked)
            domain = checked.domain
            for place in np.unique(domain.labels[checked.readable & (_parts(checked) != Part.TEST)]):
                spellings.setdefault(name_key(domain.classes[place]), domain.classes[place])
        if len(spellings) < 2:
            raise PmdgError(
                f"Training needs at least two classes, but {' and '.join(self._sources)} has readable "
                f"images of {'only one: ' + ''.join(spellings.values()) if spellings else 'none'}."
            )
        return tuple(sorted(spellings.values()))

    def split_sources(self, given: Listing | None) -> tuple[dict[str, _Share], dict[str, _Share]]:
        train, validation = {}, {}
        for name in self._sources:
            whole, parts = self._whole(self.checked[name]), _parts(self.checked[name])
            kept, held_out = self._split(name, np.flatnonzero(parts == Part.TRAIN))
            self._own_tests[name] = whole.take(parts == Part.TEST)
            if given is None and Part.VALIDATION not in parts:
                train[name], validation[name] = whole.take(kept), whole.take(held_out)
                continue
            train[name] = whole.take(np.concatenate([kept, held_out]))
            validation[name] = self._given(given, name) if given else whole.take(parts == Part.VALIDATION)

        trained_on = np.concatenate([share.digests for share in train.values()])
        for name, held in validation.items():
            validation[name] = held.without(trained_on, self._findings, "duplicate_across_split")
            if not len(train[name].images):
                raise PmdgError(f"{name} has no readable image left to train on.")
            if not len(validation[name].images):
                cause = (
                    "every held-out image is a copy of a training image"
                    if len(held.images)
                    else f"it has only {len(train[name].images)} usable images"
                )
                raise PmdgError(
                    f"{name} has nothing to validate on: {cause}. "
                    "Add images, raise --holdout-fraction, or give other images as --validation."
                )
        return train, validation

    def split_targets(
        self, targets: list[str], outside: list[Listing], seen: list[_Share]
    ) -> tuple[dict[str, _Share], dict[str, _Share]]:
        test, holdout = {}, {}
        for name in targets:
            whole, parts = self._whole(self.checked[name]), self.checked[name].domain.parts
            if Part.TEST in parts:
                kept, held_out = np.flatnonzero(parts == Part.TEST), np.flatnonzero(parts != Part.TEST)
            else:
                kept, held_out = self._split(name, np.arange(len(parts)))
            test[name], holdout[name] = whole.take(kept), whole.take(held_out)
        for other in outside:
            self._findings.merge(other.findings)
            for name, domain in other.domains.items():
                whole = self._whole(self._check_alike(domain))
                is_clear = len(other.domains) == 1 and name not in test and name not in self._sources
                test[name if is_clear else _long_name(other, name, test)] = whole.take(whole.images.indices)
        for name, share in self._own_tests.items():
            if len(share.images) and len(self._listing.domains) == 1:
                test[f"{name}/test"] = share
            elif len(share.images):
                self._findings.add("note", [f"The test split of the source {name} is not used."])

        in_source = np.concatenate([share.digests for share in seen])
        for name, share in test.items():
            test[name] = share.without(in_source, self._findings, "target_in_source")
            if not len(test[name].images):
                cause = "is also in the source" if len(share.images) else "is unreadable or of another class"
                raise PmdgError(f"The target {name} has nothing to test on: every image {cause}.")
        for name, share in holdout.items():
            unseen = share.without(in_source, self._findings, "target_in_source")
            holdout[name] = unseen.without(test[name].digests, self._findings, "duplicate_across_split")
        return test, holdout

    def _whole(self, checked: CheckedDomain) -> _Share:
        return _Share(checked, label(checked, self.classes, self._findings))

    def _split(self, name: str, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        position, config = list(self._listing.domains).index(name), self._config
        kept, held_out = domainbed_split(len(indices), config.seed, position, config.holdout_fraction)
        return indices[kept], indices[held_out]

    def _given(self, given: Listing, source: str) -> _Share:
        if len(given.domains) == len(self._sources) == 1:
            [domain] = given.domains.values()
        elif source in given.domains:
            domain = given.domains[source]
        else:
            raise PmdgError(f"The validation data {given.location} has no domain called {source}.")
        if source == self._sources[0]:
            self._findings.merge(given.findings)
        whole = self._whole(self._check_alike(domain))
        return whole.take(whole.images.indices)


def _parts(source: CheckedDomain) -> np.ndarray:
    """A source with no `train` folder trains on the first split that it has."""
    parts = source.domain.parts
    return np.where(parts == parts.min(), Part.TRAIN, parts)


def _long_name(other: Listing, domain: str, taken: dict[str, _Share]) -> str:
    """A name for an outside target that its folder's name alone would not identify."""
    path = Path(other.location)
    if len(other.domains) > 1:
        path /= domain
    short = f"{path.parent.name}/{path.name}"
    return short if short not in taken else str(path)
