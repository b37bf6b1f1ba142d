"""The accuracy of a finished run under synthetic shifts."""

from typing import Any

from pmdg.evaluation.robustness import measure_robustness
from pmdg.evaluation.scoring import has_seen_validation, own_splits
from pmdg.inference.model import Model
from pmdg.recipes import make_request
from pmdg.runs import Run
from pmdg.runtime.launch import joined_ranks
from pmdg.training.api import planned_work
from pmdg.training.stages.choosing import choose_domains
from pmdg.training.stages.finishing import held_out_robustness
from pmdg.training.stages.fitting import fit_head


def robustness_of_run(model: Model, run: Run) -> dict[str, Any]:
    """A head that has seen its validation images is fitted again without them, from the cached features."""
    splits = own_splits(model, run)
    if not has_seen_validation(run):
        with joined_ranks(model.device) as ranks:
            return measure_robustness(model, splits.validation.values(), ranks)
    with planned_work(make_request(run.config_path, device=str(model.device))) as work:
        choose_domains(work, run)
        fit_head(work, run)
        return held_out_robustness(work)
