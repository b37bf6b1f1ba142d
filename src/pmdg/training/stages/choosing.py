"""The stage that decides whatever is `auto`: the pseudo-domains, the flip and the hue jitter."""

from dataclasses import replace

from pmdg.config import AUTO
from pmdg.features.choice import FLIP, HUE, LEAST_IMAGES_TO_JUDGE_A_CLASS, Advice, judge_on_sample
from pmdg.features.examples import Examples, embed_rows, images_per_view, sample_rows
from pmdg.registry import TRANSFORMS
from pmdg.runs import Run
from pmdg.training.views import Domains, augmentation_views, cached_views
from pmdg.training.work import Work

TRANSFORMS_FOR_STEPS = 2
_STEP_TITLES = {FLIP: "mirroring", HUE: "changes of hue"}


def choose_domains(work: Work, run: Run) -> None:
    config, allowed = work.plan.config, work.domains
    in_question = Domains(
        allowed.transforms if work.plan.chooses_pseudo_domains else (),
        allowed.flip and config.flip == AUTO,
        allowed.hue_jitter and config.hue_jitter == AUTO,
    )
    if not any(vars(in_question).values()):
        return
    work.advice = advice = assess(work, in_question)
    work.domains = Domains(
        tuple(advice.pseudo_domains.split("+")) if in_question.transforms else allowed.transforms,
        advice.keeps(FLIP) if in_question.flip else allowed.flip,
        advice.keeps(HUE) if in_question.hue_jitter else allowed.hue_jitter,
    )
    advice.say_what_is_dropped(title_of)


def assess(work: Work, candidates: Domains) -> Advice:
    config, views = work.plan.config, sample_views(work, candidates)
    advice = judge_on_sample(work.extractor, work.pool, views, work.splits.classes, config.seed)
    trains_backbone = config.fine_tune is True and not config.freeze_backbone
    return replace(advice, most_transforms=TRANSFORMS_FOR_STEPS if trains_backbone else None)


def sample_views(work: Work, domains: Domains) -> dict[str, Examples]:
    """A sample of the pool in each pseudo-domain but Org, and under the flip and the hue jitter."""
    pool, plan = work.pool, work.plan
    names = tuple(name for name in domains.transforms if name != "Org")
    samples = {}
    for place, view in enumerate(cached_views(Domains(names, False, False), plan, work.splits, work.device)):
        name = names[place] + "′" * names[:place].count(names[place])
        rows = sample_rows(pool, images_per_view(len(pool)), name)
        samples[name] = embed_rows(work.extractor, pool, rows, view, f"Trying {title_of(names[place])}")
    for name, view in augmentation_views(domains, plan).items():
        # They add little to the head, but each class must be judged.
        rows = sample_rows(pool, images_per_view(len(pool)) // 2, name, LEAST_IMAGES_TO_JUDGE_A_CLASS)
        samples[name] = embed_rows(work.extractor, pool, rows, view, f"Trying {title_of(name)}")
    return samples


def title_of(name: str) -> str:
    return _STEP_TITLES.get(name) or getattr(TRANSFORMS.load(name), "title", "") or name
