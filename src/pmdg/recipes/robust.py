"""The settings of the default recipe that depend on the backbone and the data."""

from typing import Any

from pmdg.config import AUTO
from pmdg.recipes.request import Situation

CANDIDATES = "Org+RC+TA+IM+Sketch"
"""From which `--pseudo-domains auto` chooses."""


def settings_for(situation: Situation) -> dict[str, Any]:
    settings: dict[str, Any] = {"flip": AUTO, "hue_jitter": AUTO}
    if not situation.pretrained:
        return settings
    settings |= {
        "pseudo_domains": AUTO if situation.one_source else "Org",
        "linear_probe": True,
        "freeze_bn": True,
        "class_balanced": True,
        "batch_size": 8,
        "schedule": "cosine",
        "warmup_steps": 15,
        # Source validation is near 100% from the start, so all that it can tell is a collapse.
        "keep": "sound",
    }
    if situation.image_text:
        # Its frozen features hold up better than a fine-tuned network's.
        settings |= {"class_names": True, "rich_features": True, "fine_tune": situation.wants_steps or AUTO}
    if situation.frozen:
        return settings | {"effort": 5, "batch_size": 32, "hp": {"lr": 1e-4}}
    if situation.transformer:
        return settings | {"effort": 1, "hp": {"lr": 1e-5}}
    return settings | {"effort": 6, "hp": {"lr": 1.5e-4}}  # Convnets need more steps and a higher rate.
