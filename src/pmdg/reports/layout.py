"""Lays comparisons out as tables: sources against targets, and the datasets' averages."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from pmdg.config import Config, Role, settings_with
from pmdg.reports.methods import Label, Pair, describe
from pmdg.reports.records import MEASURES
from pmdg.reports.scores import Comparison, MethodResult, SeedScores
from pmdg.reports.selection import ORACLE, Gap, Rule
from pmdg.reports.tables import Table, row_cells

METHOD_COLUMNS = ["Algorithm", "Pseudo-domains", "Settings"]
DAGGER_NOTE = "† Uses knowledge of the target: the transform that imitates it was left out of training."
ERROR_NOTE = (
    "Accuracy in percent: mean ± standard error over the seeds, from the population variance as in DomainBed "
    "(18% below the usual estimate at three seeds). One seed gives no error."
)
_SAW_TARGET_NOTE = "‡ Has seen the target: the model was adapted or distilled with its images."
_ORACLE_NOTE = "Oracle selection looks at the target. These figures are no estimate for an unseen domain."

_STATED_SETTINGS = (
    *settings_with(Role.STATED),
    "resnet18",
    "resnet50_augmix",
)  # The last two are DomainBed's.
_STATED_IF_UNUSUAL = {name: getattr(Config, name) for name in settings_with(Role.STATED_IF_SET)}


def dataset_titles(comparisons: Iterable[Comparison]) -> dict[Comparison, str]:
    """A dataset's name, with what tells it from a namesake, and how much of it was run."""
    comparisons = list(comparisons)
    namesakes = Counter(dataset.name for dataset in {comparison.dataset for comparison in comparisons})
    titles = {}
    for comparison in comparisons:
        name, fingerprint, _ = comparison.dataset
        titles[comparison] = name if namesakes[name] == 1 else f"{name} ({fingerprint[:9] or 'unfinished'})"
    return titles


def source_title(comparison: Comparison, pair: Pair) -> str:
    return "the others" if comparison.protocol == "leave one domain out" else "+".join(pair.sources)


def target_order(comparison: Comparison) -> list[str]:
    targets = {pair.target for pair in comparison.pairs}
    inside = [domain for domain in comparison.dataset.domains if domain in targets]
    return inside + sorted(targets.difference(inside))


def label_of(result: MethodResult) -> Label:
    """A wider search is an advantage, so it is part of the name."""
    label = result.method.label
    search = f"best of {result.draws} draws" if result.draws > 1 else ""
    return label._replace(variant=", ".join(filter(None, [label.variant, search])))


def pair_table(comparison: Comparison, dataset_title: str, rule: Rule) -> Table:
    targets = target_order(comparison)
    by_source: dict[str, dict[str, Pair]] = defaultdict(dict)
    for pair in comparison.pairs:
        by_source[source_title(comparison, pair)][pair.target] = pair

    title = f"{dataset_title}, {comparison.protocol}, {rule.title}"
    table = Table(title, [*METHOD_COLUMNS, "Source", *targets, "Avg", "Seeds"], label_columns=4)
    for result in comparison.results:
        for source, pairs in by_source.items():
            scores = [result.cells[pairs[target]] if target in pairs else None for target in targets]
            table.add_row([*label_of(result), source], row_cells(scores))
    table.mark_best(_best_of(rule), within=len(METHOD_COLUMNS))
    table.notes = notes_on([comparison], rule)
    return table


def average_tables(titles: dict[Comparison, str], rule: Rule) -> list[Table]:
    groups = defaultdict(list)
    for comparison in titles:
        groups[comparison.protocol, comparison.results[0].method.from_domainbed].append(comparison)
    return [_average_table(group, titles, rule) for group in groups.values()]


def _average_table(comparisons: Sequence[Comparison], titles: dict[Comparison, str], rule: Rule) -> Table:
    columns = [{label_of(result): result for result in comparison.results} for comparison in comparisons]
    title = f"Dataset averages, {comparisons[0].protocol}, {rule.title}"
    header = [*METHOD_COLUMNS, *(titles[comparison] for comparison in comparisons), "Avg", "Seeds"]
    table = Table(title, header, label_columns=3)
    for label in dict.fromkeys(label for column in columns for label in column):
        example = next(column[label] for column in columns if label in column)
        scores = [
            column[label].average if label in column else _not_run(example, comparison)
            for column, comparison in zip(columns, comparisons, strict=True)
        ]
        table.add_row(label, row_cells(scores))
    table.mark_best(_best_of(rule))
    table.notes = [
        f"{titles[comparison]}: the mean of the {len(comparison.pairs)} source-target pairs that were run, "
        "which are not the whole benchmark."
        for comparison in comparisons
        if not comparison.is_whole
    ]
    table.notes += [*notes_on(comparisons, rule), ERROR_NOTE.replace("Accuracy", MEASURES[rule.measure], 1)]
    return table


def _best_of(rule: Rule) -> Callable[[list[float]], float]:
    return min if rule.measure == "calibration_error" else max


def _not_run(result: MethodResult, comparison: Comparison) -> SeedScores:
    record, other = result.method.records()[0], comparison.results[0].method.records()[0]
    command = record.command_for_data_of(other, comparison.protocol == "leave one domain out")
    return SeedScores(gaps=(Gap("It was not run on this dataset.", command),))


def shared_settings(comparisons: Sequence[Comparison]) -> list[str]:
    first, *others = (result.method.settings for comparison in comparisons for result in comparison.results)
    shared = {name: value for name, value in first.items() if all(o.get(name) == value for o in others)}
    unusual = [name for name, usual in _STATED_IF_UNUSUAL.items() if shared.get(name, usual) != usual]
    names = (*_STATED_SETTINGS, *unusual)
    return [describe(name, shared[name]) for name in names if name in shared]


def notes_on(comparisons: Sequence[Comparison], rule: Rule) -> list[str]:
    methods = [result.method for comparison in comparisons for result in comparison.results]
    notes = []
    if settings := shared_settings(comparisons):
        notes.append(
            f"{'Trained by DomainBed' if methods[0].from_domainbed else 'All runs'}: {', '.join(settings)}."
        )
    if any("†" in method.label.pseudo_domains for method in methods):
        notes.append(DAGGER_NOTE)
    if any("‡" in method.label.pseudo_domains for method in methods):
        notes.append(_SAW_TARGET_NOTE)
    for method in methods:
        if count := sum(record.near_chance for record in method.records()):
            runs = f"{count:,} of {len(method.records()):,} runs of {method.label}"
            notes.append(f"On source validation, {runs} ended near chance.")
    if rule is ORACLE:
        notes.append(_ORACLE_NOTE)
    return notes
