"""The opening of the page, in plain words: how good, on what, how sure, and what to do next."""

import shlex
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from pmdg.page.extras import Extras
from pmdg.page.figures import ScoredDomain
from pmdg.results import is_near_chance

_NAMED_DOMAINS = 3


class Step(NamedTuple):
    purpose: str
    command: str = ""


class Answer(NamedTuple):
    headline: str
    sentences: list[str]
    warnings: list[str]
    next_steps: list[Step]


def answer(domains: Sequence[ScoredDomain], classes: Sequence[str], extras: Extras) -> Answer:
    # Images like the training images make the headline only if there are no others.
    main = [each for each in domains if each.kind != "source"] or list(domains)
    return Answer(
        _headline(main, extras),
        list(_sentences(main, classes, extras)),
        list(_warnings(domains, len(classes), extras)),
        list(_next_steps(main, classes, extras)),
    )


def percent(value: float) -> str:
    """Never 100% or 0% by rounding."""
    return f"{min(max(value, 0.001), 0.999):.1%}" if 0 < value < 1 else f"{value:.0%}"


def _headline(main: Sequence[ScoredDomain], extras: Extras) -> str:
    if not main:
        return "This model has not been scored, so its accuracy is unknown."
    accuracy = percent(fmean(each.score.accuracy for each in main))
    if main[0].kind == "source":
        return f"{accuracy} right on images like those it learnt from. Accuracy elsewhere is unknown."
    where = main[0].name if len(main) == 1 else f"average over {len(main):,} domains"
    knows_targets = extras.result.get("saw_target") or extras.result.get("uses_target_knowledge")
    is_unseen = not knows_targets and all(each.kind == "target" for each in main)
    return f"{accuracy} right on {where}{', which it never saw' * is_unseen}."


def _sentences(main: Sequence[ScoredDomain], classes: Sequence[str], extras: Extras) -> Iterator[str]:
    yield f"The model has {len(classes):,} classes, so guessing gets {percent(1 / len(classes))} right."
    if not main:
        return
    worst = main[0]
    low, high = map(percent, worst.share.interval)
    subject = f"On {worst.name}" if len(main) == 1 else f"It does worst on {worst.name}, where"
    yield (
        f"{subject} it gets {worst.share.right:,} of {worst.share.images:,} images right: "
        f"expect {low} to {high} on more of the same kind."
    )
    if any(each.score.is_imbalanced for each in main):
        balanced = percent(fmean(each.score.balanced_accuracy for each in main))
        yield f"The classes differ in size. With every class counted equally, the accuracy is {balanced}."
    if worst.kind == "source":
        yield (
            "With another camera, site or style, accuracy is often far lower. "
            "Only labelled images from there can tell."
        )
    if worst.kind == "given":
        yield "The figures hold only if the model was not trained on these images."


def _warnings(domains: Sequence[ScoredDomain], num_classes: int, extras: Extras) -> Iterator[str]:
    result = extras.result
    if result.get("saw_target"):
        yield result["saw_target"]
    guessed = [
        each.name
        for each in domains
        if is_near_chance(each.score.balanced_accuracy, num_classes, each.score.count)
    ]
    if result.get("near_chance"):
        yield "This model is near chance: it does little better than guessing. Do not rely on it."
    elif guessed:
        more = f" and {len(guessed) - _NAMED_DOMAINS:,} more" * (len(guessed) > _NAMED_DOMAINS)
        yield f"On {', '.join(guessed[:_NAMED_DOMAINS])}{more} the model is not clearly better than guessing."
    causes = extras.findings.details().get("untrusted_validation", [])
    if causes or result.get("data", {}).get("findings", {}).get("untrusted_validation"):
        yield " ".join(["The validation accuracy cannot be trusted.", *causes[:_NAMED_DOMAINS]])
    if result.get("uses_target_knowledge"):
        yield "The pseudo-domains were set up knowing the targets' style, so these are not wholly unseen."
    yield from extras.notes


def _next_steps(main: Sequence[ScoredDomain], classes: Sequence[str], extras: Extras) -> Iterator[Step]:
    model = shlex.quote(extras.location)
    if extras.result.get("near_chance"):
        yield Step("Check the labels, add images, or train for longer.")
        return
    if not main or main[0].kind == "source":
        yield Step(
            "Score labelled images from where it will be used.", f"pmdg eval {model} DATA --html eval.html"
        )
    if main and (worst := main[0].by_class(classes)[0])[1].value < 1:
        yield Step(
            f"Look at the weakest class: {worst[0]}, with {percent(worst[1].value)} on {main[0].name}."
        )
    if count := len(extras.suspects or ()):
        yield Step(f"Check the {count:,} suspected {'label' if count == 1 else 'labels'} in suspects.csv.")
    yield Step("Classify new pictures.", f"pmdg predict {model} IMAGES")
