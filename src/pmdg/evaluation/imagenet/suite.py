"""The paper's Table 2: accuracy on ImageNet and seven variants of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pmdg.errors import PmdgError
from pmdg.evaluation.imagenet.cells import CellScore, CellScorer
from pmdg.evaluation.imagenet.folders import FoundSet, SuitePart, find_sets
from pmdg.evaluation.imagenet.sets import ALEXNET_ERRORS, IN, IN_C, SEVERITIES, VARIANTS, Variant
from pmdg.inference.model import Model
from pmdg.runtime.ranks import Ranks


@dataclass(frozen=True)
class Figure:
    value: float
    partial: bool
    """Whether it rests on other images or classes than the published protocol's, and so does not compare."""


@dataclass(frozen=True)
class SetResult:
    variant: Variant
    scores: list[tuple[SuitePart, CellScore]]
    """Only cells that have images."""
    unknown_classes: int
    """How many of the set's classes the model lacks."""

    @property
    def accuracy(self) -> Figure:
        return Figure(fmean(score.accuracy for _, score in self.scores), bool(self.shortfalls))

    @property
    def images(self) -> int:
        return sum(score.images for _, score in self.scores)

    @property
    def missing_cells(self) -> list[str]:
        missing = []
        for corruption in self.variant.corruptions:
            levels = {float(cell.folder.name) for cell, _ in self.scores if cell.corruption == corruption}
            if not levels:
                missing.append(corruption)
            elif self.variant is IN_C:
                missing += [f"{corruption}/{n}" for n in range(1, SEVERITIES + 1) if n not in levels]
            elif len(levels) != SEVERITIES:
                missing.append(f"{corruption} (has {len(levels)} of {SEVERITIES} severities)")
        return missing

    @property
    def shortfalls(self) -> list[str]:
        """Every way in which this differs from the published set."""
        variant, notes = self.variant, []
        if self.missing_cells:
            notes.append(f"missing {', '.join(self.missing_cells)}")
        if odd := [(cell, score) for cell, score in self.scores if score.images != variant.images]:
            cell, score = odd[0]
            others = f" (and so in {len(odd) - 1} more cells)" if len(odd) > 1 else ""
            place = f" in {cell.name}" if cell.corruption else ""
            notes.append(f"{score.images:,} images{place} instead of {variant.images:,}{others}")
        if unreadable := sum(score.unreadable for _, score in self.scores):
            notes.append(f"unreadable files left out: {unreadable:,}")
        if self.unknown_classes:
            notes.append(f"the model lacks {self.unknown_classes:,} of its classes, which are left out")
        return notes


@dataclass(frozen=True)
class SuiteResult:
    sets: dict[str, SetResult]
    missing: dict[str, str]
    """For each set that has no score, why."""

    @property
    def average(self) -> Figure | None:
        return self._average(VARIANTS)

    @property
    def ood_average(self) -> Figure | None:
        return self._average([variant for variant in VARIANTS if variant is not IN])

    @property
    def mce(self) -> Figure | None:
        """IN-C's mean corruption error, as a fraction of AlexNet's."""
        if not (result := self.sets.get(IN_C.name)):
            return None
        ratios = []
        for corruption, alexnet in ALEXNET_ERRORS.items():
            if errors := [
                1 - score.accuracy for cell, score in result.scores if cell.corruption == corruption
            ]:
                ratios.append(fmean(errors) / alexnet)
        return Figure(fmean(ratios), result.accuracy.partial)

    def _average(self, variants: Sequence[Variant]) -> Figure | None:
        figures = [self.sets[variant.name].accuracy for variant in variants if variant.name in self.sets]
        if not figures:
            return None
        partial = len(figures) < len(variants) or any(figure.partial for figure in figures)
        return Figure(fmean(figure.value for figure in figures), partial)


def score_suite(model: Model, root: Path, ranks: Ranks | None = None) -> SuiteResult:
    """Scores whichever sets lie below `root`. Nothing is written there."""
    scorer = CellScorer(model, ranks or Ranks())
    found_sets = find_sets(root.expanduser())
    total, done = sum(len(found.cells) for found in found_sets), 0
    suite = SuiteResult({}, {})
    for found in found_sets:
        variant, scores = found.variant, []
        for cell in found.cells:
            done += 1
            name = f"{variant.name} {cell.name}" if cell.corruption else variant.name
            if (score := scorer.score(cell, f"{name} ({done} of {total})")).images:
                scores.append((cell, score))
        if scores:
            unknown_classes = len(set(variant.classes) - scorer.known_classes)
            suite.sets[variant.name] = SetResult(variant, scores, unknown_classes)
        else:
            suite.missing[variant.name] = _why_missing(found)
    if not suite.sets:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in suite.missing.items())
        raise PmdgError(f"There is no ImageNet set to score in {root}.{reasons}")
    return suite


def _why_missing(found: FoundSet) -> str:
    if found.cells:
        return f"{found.cells[0].folder} has no readable image of a class that the model knows"
    if not found.folders:
        return f"no folder such as {found.variant.usual_folder}"
    layout = "CORRUPTION/SEVERITY/CLASS" if found.variant.corruptions else "CLASS or val/CLASS"
    return f"{found.folders[0]} has no folders {layout}, with classes named like {found.variant.classes[0]}"
