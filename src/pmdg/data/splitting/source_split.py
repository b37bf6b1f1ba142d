"""Splits the sources into training and validation images, and reports what validation cannot tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pmdg.data.duplicates.near_duplicates import NearDuplicateSearch
from pmdg.data.findings import Findings
from pmdg.data.listing import Part
from pmdg.data.splitting.groups import by_key, by_subfolder, members, merged
from pmdg.data.splitting.holdout import domainbed_split, place_in_class, stratified_holdout, stratified_order
from pmdg.data.splitting.shares import Share, source_parts
from pmdg.errors import PmdgError

_PIECES_OF_A_CUT_CLASS = 5


class NothingToValidate(PmdgError):
    pass


@dataclass(frozen=True)
class Source:
    position: int
    """Among the dataset's domains. DomainBed's split depends on it."""
    pool: Share
    """The images that may be trained on."""
    validation: Share | None
    """The images given for validation, in place of a held-out share."""

    @classmethod
    def of(cls, whole: Share, position: int) -> "Source":
        parts = source_parts(whole.checked)
        validation = whole.take(parts == Part.VALIDATION) if Part.VALIDATION in parts else None
        return cls(position, whole.take(parts == Part.TRAIN), validation)

    @property
    def shares(self) -> list[Share]:
        return [self.pool, self.validation] if self.validation else [self.pool]


class SourceSplit(NamedTuple):
    train: dict[str, Share]
    validation: dict[str, Share]
    near_duplicates: list[list[str]]


def split_sources(
    sources: dict[str, Source],
    classes: Sequence[str],
    fraction: float,
    seed: int,
    search: NearDuplicateSearch | None,
    findings: Findings,
) -> SourceSplit:
    """Stratified if there is a `search` for near-duplicates, and otherwise as DomainBed does."""
    table = _Table(sources)
    near_duplicates = []
    if search:
        near_duplicates = _add_inferred_groups(table, search)
        lines = (f"{copy} resembles {first}" for first, *copies in near_duplicates for copy in copies)
        findings.add("near_duplicate", lines)
        train, held_out = table.divide(_hold_out_by_class(table, fraction, seed, findings), seed)
    elif any((share.named_groups >= 0).any() for share in table.shares):
        train, held_out = table.divide(table.hold_out(table.source_of, fraction, seed), seed)
    else:
        train, held_out = _domainbed_shares(table, fraction, seed)

    validation, trained_on = {}, np.concatenate([share.digests for share in train.values()])
    for name, held in held_out.items():
        kept = held.without(trained_on, findings, "duplicate_across_split")
        for trained in train.values():
            kept = kept.without_groups_of(trained, findings)
        if search and sources[name].validation:
            kept = _without_near_duplicates(name, kept, list(train.values()), findings)
        if search:
            _report_coverage(name, train[name], kept, classes, findings)
        _require_both(name, train[name], held, kept)
        validation[name] = kept
    return SourceSplit(train, validation, near_duplicates)


class _Table:
    """All images of all sources, one share after another, since a group may span sources."""

    def __init__(self, sources: dict[str, Source]) -> None:
        self.sources = sources
        self.shares = [share for source in sources.values() for share in source.shares]
        sizes = [len(share.images) for share in self.shares]
        self.rows = dict(
            zip(self.shares, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True)
        )
        self.source_of, self.may_be_held = np.zeros(sum(sizes), np.int64), np.zeros(sum(sizes), bool)
        for number, source in enumerate(sources.values()):
            self.source_of[self.rows[source.pool]] = number
            self.may_be_held[self.rows[source.pool]] = source.validation is None
        self.labels = np.concatenate([share.images.labels for share in self.shares])
        self.digests = np.concatenate([share.digests for share in self.shares])
        # Each listing numbers its groups anew, and has a store of its own.
        named = by_key(
            (id(share.checked.domain.store), group) if group >= 0 else None
            for share in self.shares
            for group in share.named_groups.tolist()
        )
        # Exact copies and the group column are certain. Groups that pmdg infers may be added, and cut again.
        self.certain_groups = self.groups = merged(self.digests, named)

    def hold_out(self, strata: np.ndarray, fraction: float, seed: int) -> np.ndarray:
        is_held, rows = np.zeros(len(strata), bool), self.may_be_held
        is_held[rows] = stratified_holdout(strata[rows], self.groups[rows], fraction, seed)
        return is_held

    def grouped(self, share: Share) -> Share:
        return share.with_groups(self.groups[self.rows[share]])

    def divide(self, is_held: np.ndarray, seed: int) -> tuple[dict[str, Share], dict[str, Share]]:
        train, held_out = {}, {}
        for name, source in self.sources.items():
            pool, order = self.grouped(source.pool), np.flatnonzero(~is_held[self.rows[source.pool]])
            train[name] = pool.take(order[stratified_order(pool.images.labels[order], seed)])
            given = source.validation
            held_out[name] = self.grouped(given) if given else pool.take(is_held[self.rows[source.pool]])
        return train, held_out


def _domainbed_shares(table: _Table, fraction: float, seed: int) -> tuple[dict[str, Share], dict[str, Share]]:
    train, held_out = {}, {}
    for name, source in table.sources.items():
        pool = table.grouped(source.pool)
        # Unusable images are shuffled too, so that they move no other image to another side.
        places = np.flatnonzero(source_parts(pool.checked) == Part.TRAIN)
        kept, held = (
            np.searchsorted(pool.images.indices, places[side][np.isin(places[side], pool.images.indices)])
            for side in domainbed_split(len(places), seed, source.position, fraction)
        )
        if source.validation:
            train[name], held_out[name] = (
                pool.take(np.concatenate([kept, held])),
                table.grouped(source.validation),
            )
        else:
            train[name], held_out[name] = pool.take(kept), pool.take(held)
    return train, held_out


def _add_inferred_groups(table: _Table, search: NearDuplicateSearch) -> list[list[str]]:
    """Returns the paths in each group of near-duplicates."""
    near, in_folder = search.within(table.shares), np.arange(len(table.labels))
    for source in table.sources.values():
        pool, rows = source.pool, table.rows[source.pool]
        if pool.checked.domain.groups is None:
            in_folder[rows] = rows[by_subfolder(pool.paths(), pool.images.labels)]
    table.groups = merged(table.groups, near, in_folder)
    paths = [path for share in table.shares for path in share.paths()]
    return [[paths[row] for row in rows] for rows in members(near) if len(set(table.digests[rows])) > 1]


def _hold_out_by_class(table: _Table, fraction: float, seed: int, findings: Findings) -> np.ndarray:
    """If whole groups leave half of a source's classes or more unvalidated, those classes are cut."""
    strata = table.source_of * (table.labels.max(initial=0) + 1) + table.labels
    is_held = table.hold_out(strata, fraction, seed)
    is_validated = np.isin(strata, strata[is_held])
    distinct = np.unique(np.column_stack([strata, table.certain_groups]), axis=0)[:, 0]
    can_be_cut = table.may_be_held & ~is_validated & (np.bincount(distinct)[strata] > 1)

    is_cut = np.zeros_like(is_held)
    for name, source in table.sources.items():
        rows = table.rows[source.pool]
        labels = table.labels[rows]
        if can_be_cut[rows].any() and not _covers_most(labels[is_validated[rows]], labels):
            is_cut[rows] = can_be_cut[rows]
            cause = (
                f"In {name}, {len(set(labels[is_cut[rows]]))} of {len(set(labels))} classes have nothing "
                "to hold out but near-duplicates of their training images"
            )
            findings.add("untrusted_validation", [_too_high(cause)])
    if not is_cut.any():
        return is_held
    table.groups = _cut_into_pieces(table, strata, is_cut)
    return table.hold_out(strata, fraction, seed)


def _cut_into_pieces(table: _Table, strata: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """Runs of consecutive files, because the frames of a video differ more the further apart they are."""
    _, first, owner = np.unique(table.certain_groups[is_cut], return_index=True, return_inverse=True)
    # Whole certain groups are dealt out, so that an exact copy does not tie two pieces together.
    strata_of_owners = strata[is_cut][first]
    pieces = (place_in_class(strata_of_owners) * _PIECES_OF_A_CUT_CLASS).astype(np.int64)
    groups = table.groups.copy()
    groups[is_cut] = len(groups) + (strata_of_owners * _PIECES_OF_A_CUT_CLASS + pieces)[owner]
    return merged(groups, table.certain_groups)


def _without_near_duplicates(name: str, given: Share, train: list[Share], findings: Findings) -> Share:
    is_near = np.isin(given.images.groups, np.concatenate([share.images.groups for share in train]))
    if not is_near.any() or _covers_most(given.images.labels[~is_near], given.images.labels):
        return given.leave_out(is_near, findings, "near_duplicate_across_split")
    count = f"{is_near.sum():,} of {len(is_near):,}"
    cause = f"In {name}, {count} validation images are near-duplicates of training images"
    findings.add("untrusted_validation", [_too_high(cause)])
    return given


def _too_high(cause: str) -> str:
    return f"{cause}, so validation accuracy will be too high. Give images taken separately as --validation."


def _covers_most(labels: np.ndarray, all_labels: np.ndarray) -> bool:
    return 2 * len(np.unique(labels)) > len(np.unique(all_labels))


def _report_coverage(
    name: str, train: Share, validation: Share, classes: Sequence[str], findings: Findings
) -> None:
    trained, validated = train.images.labels, validation.images.labels
    findings.add("unvalidated_class", _unvalidated(name, train, validated, classes))
    if len(validated) and not _covers_most(validated, trained):
        covered = f"In {name}, validation covers only {len(set(validated))} of {len(set(trained))} classes."
        findings.add("untrusted_validation", [f"{covered} Add images of the others."])


def _unvalidated(name: str, train: Share, validated: np.ndarray, classes: Sequence[str]) -> Iterator[str]:
    for label in np.setdiff1d(train.images.labels, validated).tolist():
        groups = train.images.groups[train.images.labels == label]
        if len(groups) == 1:
            reason = "it has one image"
        elif len(set(groups)) == 1:
            reason = f"its {len(groups):,} images are near-duplicates or one group"
        else:
            reason = "no image of it could be held out"
        yield f"{classes[label]}, in {name}: {reason}"


def _require_both(name: str, train: Share, held_out: Share, validation: Share) -> None:
    if not len(train.images):
        raise NothingToValidate(f"{name} has no readable image left to train on.")
    if len(validation.images):
        return
    remedy = "Add images, raise --holdout-fraction, or give other images as --validation."
    if train.checked.domain.groups is not None:
        cause = "no group of its group column is left over from training"
        remedy = "Add groups, choose another --group-column, or give other images as --validation."
    elif len(held_out.images):
        cause = "every held-out image is a copy of a training image"
    else:
        cause = f"it has only {len(train.images)} usable images"
    raise NothingToValidate(f"{name} has nothing to validate on: {cause}. {remedy}")
