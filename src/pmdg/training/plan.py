"""Fills in the settings that depend on the data, the algorithm or the machine."""

from dataclasses import replace
from math import ceil, sqrt
from typing import Any

from pmdg.algorithms import resolve_hparams, with_warm_ups_scaled
from pmdg.config import Config
from pmdg.data import Splits
from pmdg.models.backbone import full_backbone_name, is_transformer
from pmdg.recipes import settle
from pmdg.recipes.target_style import without_target_style
from pmdg.runtime.device import choose_device, uses_bfloat16

_DEFAULT_STEPS = 5001
# At effort 1, a source is drawn from this many times √(images × classes): a pretrained network needs
# several passes over a small dataset, and only part of one over a large one.
_DRAWS_PER_EFFORT, _LEAST_STEPS_PER_EFFORT = 10, 40
_PROBE_DRAWS, _PROBE_DRAWS_PER_CLASS = 320, 16


def complete(config: Config, splits: Splits) -> Config:
    """`config` with nothing left to decide, as `config.toml` records it."""
    config = replace(config, backbone=full_backbone_name(config.backbone, config.pretrained))
    config = settle(config, _conditions(config, splits))
    follows_data = config.epochs or config.effort
    given = config.hp | ({"batch_size": config.batch_size} if config.batch_size else {})
    hparams = resolve_hparams(
        config.algorithm,
        given,
        dataset=splits.name,
        hparams_seed=config.hparams_seed,
        trial_seed=config.seed,
        swad=config.swad,
    )
    batch_size = hparams.pop("batch_size")
    return replace(
        config,
        data=splits.location,
        source=tuple(splits.sources),
        target=tuple(splits.targets),
        hp=hparams,
        pseudo_domains=config.pseudo_domains or ("Org+IM+IM" if len(splits.sources) == 1 else "Org"),
        batch_size=batch_size,
        # What differs between sources stays open, because a report must see their runs as one method.
        steps=None if follows_data else config.steps or _DEFAULT_STEPS,
        eval_every=config.eval_every or (None if follows_data else splits.eval_every),
        precision="bf16" if uses_bfloat16(config.precision, choose_device(config.device)) else "fp32",
    )


def total_steps(config: Config, splits: Splits) -> int:
    assert config.batch_size
    if config.effort:
        draws = _DRAWS_PER_EFFORT * sqrt(_epoch_images(splits) * len(splits.classes))
        return ceil(config.effort * max(draws / config.batch_size, _LEAST_STEPS_PER_EFFORT))
    return config.steps or ceil((config.epochs or 0) * _epoch_images(splits) / config.batch_size)


def steps_between_evaluations(config: Config, splits: Splits) -> int:
    assert config.batch_size
    if config.effort and not config.eval_every:
        tenth = ceil(total_steps(config, splits) / 10)
        needs_many = config.keep == "best" or config.swad
        return tenth if needs_many else max(tenth, splits.eval_every)
    return config.eval_every or ceil(_epoch_images(splits) / config.batch_size)


def probe_steps(config: Config, splits: Splits) -> int:
    """The batches to which the linear probe is fitted."""
    assert config.batch_size
    wanted = max(_PROBE_DRAWS, _PROBE_DRAWS_PER_CLASS * len(splits.classes))
    return ceil(min(wanted, 3 * _epoch_images(splits)) / config.batch_size)


def trained_hparams(config: Config, splits: Splits) -> dict[str, Any]:
    """A warm-up is meant for DomainBed's length. Under `effort` it keeps its share of the run."""
    hparams = config.hp | {"batch_size": config.batch_size}
    if not config.effort:
        return hparams
    return with_warm_ups_scaled(config.algorithm, hparams, total_steps(config, splits) / _DEFAULT_STEPS)


def trained_pseudo_domains(config: Config) -> str:
    assert config.pseudo_domains
    if config.exclude_target_style:
        return without_target_style(config.pseudo_domains, config.target)
    return config.pseudo_domains


def _conditions(config: Config, splits: Splits) -> list[str]:
    holding = ["one_source"] if len(splits.sources) == 1 else []
    if config.pretrained and config.when:
        family = "transformer" if is_transformer(config.backbone) else "convnet"
        holding += ["pretrained", f"pretrained_{family}"]
    return holding


def _epoch_images(splits: Splits) -> int:
    """An epoch is one pass over the largest source."""
    return max(len(images) for images in splits.train.values())
