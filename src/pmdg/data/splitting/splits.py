"""The images that a run trains, validates and tests on."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pmdg.config import Config
from pmdg.data.checked import CheckedDomain, check_together
from pmdg.data.columns import ColumnNames
from pmdg.data.decoding.depth import ValueRange
from pmdg.data.decoding.images import stored_side
from pmdg.data.duplicates.near_duplicates import NearDuplicateSearch
from pmdg.data.findings import Findings
from pmdg.data.fingerprints import fingerprint, ordered_fingerprint, scored_fingerprint
from pmdg.data.imageset import ImageSet
from pmdg.data.labelled import label, require_readable
from pmdg.data.listing import Listing, Part
from pmdg.data.published.known import DEFAULT_EVAL_EVERY, name_key
from pmdg.data.sources import open_listing
from pmdg.data.splitting.holdout import domainbed_split
from pmdg.data.splitting.shares import Share, source_parts
from pmdg.data.splitting.source_split import Source, SourceSplit, split_sources
from pmdg.errors import PmdgError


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
    validation_is_given: bool
    """The data came with its own validation images, or they were named."""
    test: dict[str, ImageSet]
    target_holdout: dict[str, ImageSet]
    """The held-out share of each target that has one."""
    fingerprint: str
    """Of the whole dataset's content."""
    training_fingerprint: str
    """Of the training and validation images, in order. A run can resume only while this is unchanged."""
    test_fingerprint: str
    """Of the scored images and their labels. A run's target scores hold only while this is unchanged."""
    near_duplicates: list[list[str]]
    """The paths in each group of the sources' near-duplicates. Only a stratified split looks for them."""
    value_range: ValueRange | None
    """The values of deep source images that become black and white."""
    eval_every: int
    findings: Findings


def load_splits(config: Config, listing: Listing | None = None) -> Splits:
    """Splits `config.data`, or `listing` in its place."""
    listing = listing or open_listing(config.data, _columns(config))
    # The caller's listing may be split again, and must not collect this split's findings.
    findings = Findings()
    findings.merge(listing.findings)
    listing = replace(listing, findings=findings)
    sources = _choose_sources(listing, config)
    targets, outside = _choose_targets(listing, config, sources)
    given_validation = None if config.validation is None else _open_other(config.validation, config)

    splitter = _Splitter(listing, config, sources)
    train, validation, near_duplicates = splitter.split_sources(given_validation)
    test, holdout = splitter.split_targets(targets, outside, seen=[*train.values(), *validation.values()])
    if config.max_train_images:
        share = max(config.max_train_images // len(sources), 1)
        train = {name: kept.take(np.arange(len(kept.images))[:share]) for name, kept in train.items()}
    untrained = np.setdiff1d(
        np.arange(len(splitter.classes)), np.concatenate([share.images.labels for share in train.values()])
    )
    listing.findings.add("untrained_class", (splitter.classes[place] for place in untrained))

    return Splits(
        name=listing.name,
        location=listing.location,
        domains=tuple(listing.domains),
        classes=splitter.classes,
        sources=sources,
        targets=(*targets, *(other.location for other in outside)),
        train=_image_sets(train),
        validation=_image_sets(validation),
        validation_is_given=given_validation is not None
        or any(Part.VALIDATION in source_parts(splitter.checked[name]) for name in sources),
        test=_image_sets(test),
        target_holdout=_image_sets(holdout),
        fingerprint=fingerprint([splitter.checked[name] for name in listing.domains]),
        training_fingerprint=ordered_fingerprint([*train.values(), *validation.values()]),
        test_fingerprint=scored_fingerprint(test),
        near_duplicates=near_duplicates,
        value_range=splitter.checked[sources[0]].value_range,
        eval_every=listing.known.eval_every if listing.known else DEFAULT_EVAL_EVERY,
        findings=listing.findings,
    )


def _image_sets(shares: dict[str, Share]) -> dict[str, ImageSet]:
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
        self._own_tests: dict[str, Share] = {}
        self._source_images: list[Share] = []
        is_stratified = config.split == "stratified"
        self._search = NearDuplicateSearch(stored_side(config.image_size)) if is_stratified else None

    def _source_classes(self) -> tuple[str, ...]:
        spellings: dict[str, str] = {}
        for checked in self.checked.values():
            require_readable(checked)
            domain = checked.domain
            for place in np.unique(domain.labels[checked.readable & (source_parts(checked) != Part.TEST)]):
                spellings.setdefault(name_key(domain.classes[place]), domain.classes[place])
        if len(spellings) < 2:
            raise PmdgError(
                f"Training needs at least two classes, but {' and '.join(self._sources)} has readable "
                f"images of {'only one: ' + ''.join(spellings.values()) if spellings else 'none'}."
            )
        return tuple(sorted(spellings.values()))

    def split_sources(self, given: Listing | None) -> SourceSplit:
        sources = {}
        for name in self._sources:
            whole, position = self._whole(self.checked[name]), list(self._listing.domains).index(name)
            source = Source.of(whole, position)
            sources[name] = replace(source, validation=self._given(given, name)) if given else source
            self._source_images += sources[name].shares
            own_test = whole.take(source_parts(whole.checked) == Part.TEST)
            self._own_tests[name] = own_test.without_groups_of(source.pool, self._findings)
        config = self._config
        return split_sources(
            sources, self.classes, config.holdout_fraction, config.seed, self._search, self._findings
        )

    def split_targets(
        self, targets: list[str], outside: list[Listing], seen: list[Share]
    ) -> tuple[dict[str, Share], dict[str, Share]]:
        test, holdout, searched = {}, {}, {}
        for name in targets:
            whole, parts = self._whole(self.checked[name]), self.checked[name].domain.parts
            if Part.TEST in parts:
                kept, held_out = np.flatnonzero(parts == Part.TEST), np.flatnonzero(parts != Part.TEST)
            else:
                kept, held_out = self._split(name, np.arange(len(parts)))
            test[name], holdout[name] = whole.take(kept), whole.take(held_out)
            searched[name] = whole.take(whole.images.indices)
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
        self._report_near_duplicates(test, test | searched)
        return test, holdout

    def _report_near_duplicates(self, test: dict[str, Share], searched: dict[str, Share]) -> None:
        """Targets are searched whole, so that every seed finds the result in the cache."""
        if self._search and test:
            scored = {path for share in test.values() for path in share.paths()}
            pairs = self._search.across([self._source_images, list(searched.values())])
            lines = (f"{copy} resembles {original}" for copy, original in pairs.items() if copy in scored)
            self._findings.add("near_duplicate_in_target", lines)

    def _whole(self, checked: CheckedDomain) -> Share:
        return Share(checked, label(checked, self.classes, self._findings))

    def _split(self, name: str, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        position, config = list(self._listing.domains).index(name), self._config
        kept, held_out = domainbed_split(len(indices), config.seed, position, config.holdout_fraction)
        return indices[kept], indices[held_out]

    def _given(self, given: Listing, source: str) -> Share:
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


def _long_name(other: Listing, domain: str, taken: dict[str, Share]) -> str:
    """A name for an outside target that its folder's name alone would not identify."""
    path = Path(other.location)
    if len(other.domains) > 1:
        path /= domain
    short = f"{path.parent.name}/{path.name}"
    return short if short not in taken else str(path)
