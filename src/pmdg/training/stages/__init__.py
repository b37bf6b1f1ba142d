"""A run is a list of stages. Those on features resume from the cache, and training from a checkpoint."""

from collections.abc import Callable

from pmdg.config import AUTO
from pmdg.runs import Run
from pmdg.training.plan import Plan
from pmdg.training.stages.abstention import learn_abstention
from pmdg.training.stages.choosing import choose_domains
from pmdg.training.stages.finishing import calibrate, score, write_run
from pmdg.training.stages.fitting import fit_head
from pmdg.training.stages.reviewing import review
from pmdg.training.stages.stepping import train_by_steps
from pmdg.training.work import Work

Stage = Callable[[Work, Run], None]


def stages_of(plan: Plan) -> list[Stage]:
    config = plan.config
    wanted: dict[Stage, bool] = {
        choose_domains: AUTO in (config.pseudo_domains, config.flip, config.hue_jitter),
        fit_head: config.linear_probe,
        train_by_steps: config.fine_tune is not False,
        calibrate: True,
        learn_abstention: config.abstention,
        score: True,
        review: True,
        write_run: True,
    }
    return [stage for stage, is_wanted in wanted.items() if is_wanted]
