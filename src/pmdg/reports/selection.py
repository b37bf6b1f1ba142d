"""DomainBed's three rules for choosing a checkpoint and hyperparameters (Gulrajani and Lopez-Paz, 2021)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import NamedTuple

from pmdg.errors import PmdgError, match_name
from pmdg.reports.methods import MethodRuns, Pair
from pmdg.reports.records import MEASURES, Record


class Selected(NamedTuple):
    validation: float
    """The score by which the rule chose."""
    accuracy: float
    step: int
    record: Record


class Gap(NamedTuple):
    """Why a result is missing, and the command that supplies it."""

    why: str
    command: str = ""


@dataclass(frozen=True)
class Rule:
    name: str
    title: str
    choose_step: Callable[[MethodRuns, Pair, Record], Selected | Gap]
    measure: str = "accuracy"
    """What the tables show of the chosen weights. The choice itself is always by accuracy."""

    def showing(self, measure: str) -> "Rule":
        measure = match_name(measure, MEASURES, "measure")
        if measure == "accuracy":
            return self
        if self.name != SOURCE_VALIDATION.name:
            raise PmdgError(f"{measure} is recorded only for the weights that source validation kept.")
        return Rule(self.name, f"{MEASURES[measure]}, {self.title}", partial(_measured, measure), measure)


def unfinished(record: Record) -> Gap:
    why = {
        "failed": f"A run failed: {record.cause.rstrip('.')}.",
        "interrupted": "A run has not finished.",
        "waiting": "A run has not started.",
        "running": "A run is under way.",
        "queued": "A run was submitted to Slurm and has not started.",
    }
    return Gap(why[record.state], record.command_to_finish())


def _source_validation(method: MethodRuns, pair: Pair, record: Record) -> Selected | Gap:
    assert record.kept
    return Selected(record.kept.validation, record.kept.test[pair.target], record.kept.step, record)


def _measured(measure: str, method: MethodRuns, pair: Pair, record: Record) -> Selected | Gap:
    assert record.kept
    value = record.measures.get(measure, {}).get(pair.target)
    if value is None:
        return Gap(
            f"A run has no {measure}. AUROC needs two classes, and older runs recorded fewer measures."
        )
    return Selected(record.kept.validation, value, record.kept.step, record)


def _oracle(method: MethodRuns, pair: Pair, record: Record) -> Selected | Gap:
    """Only the last step counts, so that the target is consulted once per run."""
    if not _has_target_curve(record):
        return Gap("The oracle rule needs the targets' held-out splits scored.", record.command_to_track())
    last = record.curve[-1]
    return Selected(last.target_holdout[pair.target], last.test[pair.target], last.step, record)


def _leave_one_out(method: MethodRuns, pair: Pair, record: Record) -> Selected | Gap:
    """Validates on each source in turn, in the run that was trained without it."""
    if len(pair.sources) < 2:
        return Gap(
            "Leave-one-out selection needs two or more real sources: use --selection source-validation."
        )
    missing = "Leave-one-out selection needs runs that leave out each source, with targets tracked."
    scores_by_source = []
    for source in pair.sources:
        others = tuple(other for other in pair.sources if other != source)
        helper = method.runs.get(Pair(others, source), {}).get((record.seed, record.hparams_seed))
        if helper and helper.state != "finished":
            return unfinished(helper)
        if not (helper and _has_target_curve(helper) and _has_target_curve(record)):
            return Gap(missing, record.command_to_cross_validate())
        scores_by_source.append({point.step: point.test[source] for point in helper.curve})

    choices = [
        Selected(
            fmean(scores[point.step] for scores in scores_by_source),
            point.test[pair.target],
            point.step,
            record,
        )
        for point in record.curve
        if all(point.step in scores for scores in scores_by_source)
    ]
    if not choices:
        return Gap("The runs that leave out each source were scored at other steps: give them --steps.")
    return max(choices, key=lambda choice: choice.validation)  # Of equals, max keeps the earliest.


def _has_target_curve(record: Record) -> bool:
    return record.tracks_targets and bool(record.curve)


SOURCE_VALIDATION = Rule("source-validation", "selected on source validation", _source_validation)
LEAVE_ONE_OUT = Rule("leave-one-out", "selected by leave-one-domain-out cross-validation", _leave_one_out)
ORACLE = Rule("oracle", "ORACLE: selected on the target", _oracle)

_RULES = {rule.name: rule for rule in (SOURCE_VALIDATION, LEAVE_ONE_OUT, ORACLE)} | {
    "source": SOURCE_VALIDATION,
    # DomainBed's names.
    "training-domain": SOURCE_VALIDATION,
    "leave-one-domain-out": LEAVE_ONE_OUT,
    "test-domain": ORACLE,
}


def find_rule(name: str) -> Rule:
    return _RULES[match_name(name, _RULES, "selection rule")]


def select(rule: Rule, method: MethodRuns, pair: Pair) -> tuple[dict[int, Selected], list[Gap]]:
    """For each seed, the best step of the best hyperparameters; and the runs that could not take part."""
    best: dict[int, Selected] = {}
    gaps = []
    for (seed, _), record in sorted(method.runs.get(pair, {}).items()):
        outcome = rule.choose_step(method, pair, record) if record.state == "finished" else unfinished(record)
        if isinstance(outcome, Gap):
            gaps.append(outcome)
        elif seed not in best or outcome.validation >= best[seed].validation:  # Of equals, the last draw.
            best[seed] = outcome
    return best, gaps
