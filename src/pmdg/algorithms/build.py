"""From an algorithm's name to its hyperparameters, and to an instance that is ready to train."""

from collections.abc import Mapping
from typing import Any

from numpy.random import RandomState

from pmdg.algorithms.core.algorithm import Algorithm
from pmdg.algorithms.core.context import Context
from pmdg.algorithms.core.hparams import Hparam, complete, declared
from pmdg.algorithms.core.method import Problem
from pmdg.algorithms.core.objective import Minimiser, Objective
from pmdg.errors import PmdgError
from pmdg.models.featurizer import MakeFeaturizer
from pmdg.progress import say
from pmdg.registry import ALGORITHMS
from pmdg.runtime.random import seed_hash


def load_method(name: str) -> type[Algorithm] | type[Objective]:
    method = ALGORITHMS.load(name)
    if not (isinstance(method, type) and issubclass(method, Algorithm | Objective)):
        raise PmdgError(f"'{name}' is not a subclass of pmdg.algorithms.Objective or Algorithm.")
    return method


def resolve_hparams(
    algorithm: str,
    given: Mapping[str, Any],
    *,
    dataset: str,
    hparams_seed: int = 0,
    trial_seed: int = 0,
    selection: type | None = None,
) -> dict[str, Any]:
    """Every hyperparameter: as `given`, or else DomainBed's default (`hparams_seed` 0) or random draw.

    A `selection` rule, such as SWAD, may declare hyperparameters of its own.
    """

    def pick(hparam: Hparam[Any]) -> Any:
        if not hparams_seed:
            return hparam.pick(dataset, None)
        return hparam.pick(dataset, RandomState(seed_hash(seed_hash(hparams_seed, trial_seed), hparam.name)))

    method = load_method(algorithm)
    hparams = declared(method, selection) if selection else declared(method)
    return complete(hparams, given, ALGORITHMS.canonical(algorithm), pick)


def warm_up_names(algorithm: str) -> list[str]:
    """The hyperparameters that name the step at which a phase begins."""
    return [name for name, each in declared(load_method(algorithm)).items() if each.warm_up]


def build_algorithm(
    name: str, hparams: Mapping[str, Any], problem: Problem, make_featurizer: MakeFeaturizer, context: Context
) -> Algorithm:
    """The algorithm on its device and in training mode."""
    method = load_method(name)
    values = complete(declared(method), {"batch_size": problem.batch_size, **hparams}, method.__name__)

    algorithm: Algorithm
    if issubclass(method, Objective):
        algorithm = Minimiser(method, problem, make_featurizer, context, **values)
    else:
        algorithm = method(problem, make_featurizer, context, **values)
    if context.ranks.is_first:
        for remark in algorithm.remarks():
            say(remark)
    return algorithm
