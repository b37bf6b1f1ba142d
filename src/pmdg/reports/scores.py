"""Accuracy over seeds, for each source and target and for a whole dataset."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from pmdg.reports.methods import MethodRuns, Pair
from pmdg.reports.records import Dataset
from pmdg.reports.selection import Gap, Rule, Selected, select

Protocol = Literal["single source", "leave one domain out", "several sources"]
PROTOCOLS: tuple[Protocol, ...] = ("single source", "leave one domain out", "several sources")


@dataclass(frozen=True)
class SeedScores:
    by_seed: dict[int, float] = field(default_factory=dict)
    """Accuracies, as fractions."""
    gaps: tuple[Gap, ...] = ()

    @property
    def mean(self) -> float | None:
        """In percent."""
        return 100 * fmean(self.by_seed.values()) if self.by_seed else None

    @property
    def error(self) -> float | None:
        """DomainBed's standard error, from the population variance, in percent. One seed has none."""
        if self.mean is None or len(self.by_seed) < 2:
            return None
        mean = self.mean
        variance = fmean((100 * accuracy - mean) ** 2 for accuracy in self.by_seed.values())
        return math.sqrt(variance / len(self.by_seed))


def average(scores: Sequence[SeedScores]) -> SeedScores:
    """The mean within each seed. A seed that lacks any of the scores is left out."""
    seeds = sorted(set.intersection(*(set(score.by_seed) for score in scores)))
    by_seed = {seed: fmean(score.by_seed[seed] for score in scores) for seed in seeds}
    return SeedScores(by_seed, gaps_of(scores))


def mean_of_means(scores: Sequence[SeedScores]) -> float | None:
    means = [score.mean for score in scores if score.mean is not None]
    return fmean(means) if len(means) == len(scores) else None


def gaps_of(scores: Iterable[SeedScores]) -> tuple[Gap, ...]:
    return tuple(dict.fromkeys(gap for score in scores for gap in score.gaps))


@dataclass(frozen=True)
class MethodResult:
    """What one method scored under one protocol."""

    method: MethodRuns
    cells: dict[Pair, SeedScores]
    choices: dict[Pair, dict[int, Selected]]
    draws: int
    """The number of hyperparameter settings that selection chose among."""

    @property
    def average(self) -> SeedScores:
        return average(list(self.cells.values()))


@dataclass(frozen=True, eq=False)
class Comparison:
    """The methods that were run on one dataset under one protocol, all scored on the same pairs."""

    dataset: Dataset
    protocol: Protocol
    pairs: list[Pair]
    results: list[MethodResult]

    @property
    def is_whole(self) -> bool:
        """Whether the pairs are exactly those of the benchmark."""
        count = len(self.dataset.domains)
        expected = count * (count - 1) if self.protocol == "single source" else count
        inside = all(pair.target in self.dataset.domains for pair in self.pairs)
        return inside and self.protocol != "several sources" and len(self.pairs) == expected


def compare(methods: Iterable[MethodRuns], rule: Rule) -> list[Comparison]:
    groups: dict[tuple[Protocol, Dataset], dict[MethodRuns, list[Pair]]] = defaultdict(dict)
    for method in methods:
        for protocol, pairs in _pairs_by_protocol(method).items():
            groups[protocol, method.dataset][method] = pairs

    comparisons = []
    for protocol, dataset in sorted(groups, key=lambda key: (PROTOCOLS.index(key[0]), key[1])):
        own_pairs = groups[protocol, dataset]
        pairs = sorted({pair for pairs in own_pairs.values() for pair in pairs})
        results = [_score(method, own, pairs, rule) for method, own in own_pairs.items()]
        comparisons.append(Comparison(dataset, protocol, pairs, results))
    return comparisons


def _pairs_by_protocol(method: MethodRuns) -> dict[Protocol, list[Pair]]:
    domains = method.dataset.domains
    pairs: dict[Protocol, list[Pair]] = defaultdict(list)
    for pair in method.runs:
        if len(pair.sources) == 1:
            pairs["single source"].append(pair)
        elif len(pair.sources) == len(domains) - 1 and pair.target in domains:
            pairs["leave one domain out"].append(pair)
    if "leave one domain out" in pairs:  # Then the runs that leave out two domains only serve selection.
        cross_validation = {pair for pair in method.runs if _leaves_out_two(method, pair)}
    else:
        cross_validation = set()
    placed = {pair for own in pairs.values() for pair in own} | cross_validation
    if others := [pair for pair in method.runs if pair not in placed]:
        pairs["several sources"] = others
    return pairs


def _leaves_out_two(method: MethodRuns, pair: Pair) -> bool:
    tracked = all(record.tracks_targets for record in method.runs[pair].values())
    return tracked and len(pair.sources) == len(method.dataset.domains) - 2


def _score(method: MethodRuns, own_pairs: list[Pair], pairs: list[Pair], rule: Rule) -> MethodResult:
    """Every pair is expected to have every seed and every draw that the method has anywhere."""
    seeds = sorted({seed for pair in own_pairs for seed, _ in method.runs[pair]})
    draws = {draw for pair in own_pairs for _, draw in method.runs[pair]}
    example = max(
        (record for pair in own_pairs for record in method.runs[pair].values()),
        key=lambda record: (record.hparams_seed, record.state == "finished"),
    )
    cells, choices = {}, {}
    for pair in pairs:
        choices[pair], gaps = select(rule, method, pair)
        runs = method.runs.get(pair, {})
        if lacking := [seed for seed in seeds if any((seed, draw) not in runs for draw in draws)]:
            what = "Some hyperparameter draws were" if any(seed in lacking for seed, _ in runs) else "It was"
            which = f"seed{'s' * (len(lacking) > 1)} {', '.join(map(str, lacking))}"
            targets = [other.target for other in pairs if other.sources == pair.sources]
            command = example.command_to_add(pair.sources, targets, lacking)
            gaps.append(Gap(f"{what} not run with {which}.", command))
        by_seed = {seed: choice.accuracy for seed, choice in choices[pair].items()}
        cells[pair] = SeedScores(by_seed, tuple(dict.fromkeys(gaps)))
    return MethodResult(method, cells, choices, len(draws))
