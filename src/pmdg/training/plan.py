"""Resolves a request, for given data, into everything that a run will do."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil, sqrt
from typing import Any

from pmdg.algorithms import Objective
from pmdg.algorithms.build import load_method, resolve_hparams, warm_up_names
from pmdg.algorithms.core.hparams import declared
from pmdg.config import AUTO, Config
from pmdg.data import Splits
from pmdg.errors import PmdgError, spelling
from pmdg.inference.framing import Framing
from pmdg.models.backbone import BackboneSpec, full_backbone_name, has_text_tower, is_transformer
from pmdg.recipes.request import Request, Situation
from pmdg.recipes.robust import CANDIDATES
from pmdg.recipes.target_style import without_target_style
from pmdg.registry import transform_names
from pmdg.training.swad import Swad

_DOMAINBED_STEPS = 5001
# At effort 1, a source is drawn from this many times √(images × classes): a pretrained network needs
# several passes over a small dataset, and only part of one over a large one.
_DRAWS_PER_EFFORT, _LEAST_STEPS_PER_EFFORT = 10, 40


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Only what is `auto` is left open, for the stages to decide from the source's features."""

    config: Config
    """As `config.toml` records it. What follows the source's size is left unset there and is resolved
    below, so that reports group the runs from different sources as one method."""
    pseudo_domains: tuple[str, ...]
    """After the † rule. Under `auto`, the candidates."""
    steps: int
    batch_size: int
    eval_every: int
    hparams: Mapping[str, Any]
    """The algorithm's."""
    backbone: BackboneSpec
    framing: Framing

    @property
    def chooses_pseudo_domains(self) -> bool:
        return self.config.pseudo_domains == AUTO


def resolve(request: Request, splits: Splits) -> Plan:
    """Refuses settings that cannot work together."""
    early = request.config()
    name = full_backbone_name(early.backbone, early.pretrained)
    situation = Situation(
        one_source=len(splits.sources) == 1,
        pretrained=early.pretrained,
        transformer=early.pretrained and is_transformer(name),
        image_text=early.pretrained and has_text_tower(name),
        frozen=early.freeze_backbone,
        wants_steps=request.wants_steps,
    )
    config = request.config(situation)
    _check(config, splits)

    given, method = _named_hparams(request.given(situation)), load_method(config.algorithm)
    hparams = _hparams(config, given, splits.name)
    batch_size = hparams.pop("batch_size")
    steps = _steps(config, splits, batch_size)
    # A default warm-up is meant for DomainBed's length, and under an effort keeps its share of the run.
    # Format 1 recorded every warm-up before this scaling.
    scaled = {
        name: ceil(hparams[name] * (steps / _DOMAINBED_STEPS))
        for name in warm_up_names(config.algorithm)
        if config.effort and (config.format == 1 or spelling(name) not in given)
    }
    follows_data = config.epochs or config.effort
    config = replace(
        config,
        data=splits.location,
        source=splits.sources,
        target=splits.targets,
        backbone=name,
        hp={name: value for name, value in hparams.items() if config.format == 1 or name not in scaled},
        pseudo_domains=config.pseudo_domains or ("Org+IM+IM" if situation.one_source else "Org"),
        batch_size=batch_size,
        steps=None if follows_data else steps,
        eval_every=config.eval_every or (None if follows_data else splits.eval_every),
    )
    pseudo_domains = named_or_candidates(config)
    if config.exclude_target_style:
        pseudo_domains = without_target_style(pseudo_domains, config.target)
    return Plan(
        config=config,
        pseudo_domains=tuple(transform_names(pseudo_domains)),
        steps=steps,
        batch_size=batch_size,
        eval_every=config.eval_every or _eval_every(config, splits, steps, batch_size),
        hparams={name: value for name, value in (hparams | scaled).items() if name in declared(method)},
        backbone=BackboneSpec(
            name,
            config.image_size,
            config.pretrained,
            config.freeze_bn,
            config.precision == "bf16",
            rich_features=config.rich_features,
        ),
        framing=Framing.for_training(config.preprocessing, config.image_size, splits.value_range),
    )


def named_or_candidates(config: Config) -> str:
    assert config.pseudo_domains
    return CANDIDATES if config.pseudo_domains == AUTO else config.pseudo_domains


def _check(config: Config, splits: Splits) -> None:
    method = load_method(config.algorithm)
    if not config.swad and (
        idle := sorted(config.hp.keys() & declared(Swad).keys() - declared(method).keys())
    ):
        raise PmdgError(f"{idle[0]} is a hyperparameter of SWAD, so it works only with --swad.")
    if config.compile and not issubclass(method, Objective):
        raise PmdgError(f"--compile is for the algorithms that are only a loss, unlike {config.algorithm}.")
    if config.freeze_backbone and method.needs_images:
        raise PmdgError(f"{method.needs_images}, so it cannot train with --freeze-backbone.")
    if config.fine_tune is not True and not config.linear_probe:
        raise PmdgError("Without --linear-probe there is no head but a trained one: give --fine-tune true.")
    if config.descriptions and not (config.class_names and has_text_tower(config.backbone)):
        raise PmdgError("Descriptions need --class-names and an image-text backbone, as the default has.")


def _named_hparams(settings: Mapping[str, Any]) -> dict[str, Any]:
    batch_size = {"batch_size": settings["batch_size"]} if settings.get("batch_size") else {}
    return {spelling(name): value for name, value in (settings.get("hp", {}) | batch_size).items()}


def _hparams(config: Config, given: Mapping[str, Any], dataset: str) -> dict[str, Any]:
    """A random search keeps what the user has `given`, and is centred on a built-in recipe's values."""

    def resolved(values: Mapping[str, Any], hparams_seed: int) -> dict[str, Any]:
        return resolve_hparams(
            config.algorithm,
            values,
            dataset=dataset,
            hparams_seed=hparams_seed,
            trial_seed=config.seed,
            selection=Swad if config.swad else None,
        )

    fixed = config.hp | ({"batch_size": config.batch_size} if config.batch_size else {})
    hparams = resolved(fixed, config.hparams_seed)
    if config.hparams_seed:
        drawn, default = resolved({}, config.hparams_seed), resolved({}, 0)
        for name in (name for name in fixed if spelling(name) not in given):
            centred = drawn[name] * hparams[name] / default[name] if default[name] else drawn[name]
            hparams[name] = ceil(centred) if isinstance(default[name], int) else centred
    return hparams


def _steps(config: Config, splits: Splits, batch_size: int) -> int:
    if config.effort:
        draws = _DRAWS_PER_EFFORT * sqrt(_epoch_images(splits) * len(splits.classes))
        return ceil(config.effort * max(draws / batch_size, _LEAST_STEPS_PER_EFFORT))
    if config.epochs:
        return ceil(config.epochs * _epoch_images(splits) / batch_size)
    return config.steps or _DOMAINBED_STEPS


def _eval_every(config: Config, splits: Splits, steps: int, batch_size: int) -> int:
    if config.epochs:
        return ceil(_epoch_images(splits) / batch_size)
    tenth = ceil(steps / 10)
    return tenth if config.keep == "best" or config.swad else max(tenth, splits.eval_every)


def _epoch_images(splits: Splits) -> int:
    """An epoch is one pass over the largest source."""
    return max(len(images) for images in splits.train.values())
