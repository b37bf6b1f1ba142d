"""The student's settings: its recipe, then what it takes over from the teacher, then the user's options."""

from collections.abc import Mapping
from typing import Any

from pmdg.config import Role, settings_with
from pmdg.distillation.options import OPTIONS, RECIPE
from pmdg.distillation.teacher import Teacher
from pmdg.errors import PmdgError, match_name
from pmdg.recipes import make_request
from pmdg.recipes.request import Layer, Request
from pmdg.registry import transform_names

_INHERITED = (
    *(name for name in settings_with(Role.SPLIT) if name != "image_size"),
    *("seed", "preprocessing", "transforms", "exclude_target_style"),
)
# The recipe's precision and learning rate suit only its own network.
_FOR_OTHER_NETWORKS = Layer(
    {"precision": "auto"},
    lambda situation: {"hp": {"lr": 3e-5 if situation.transformer else 2e-4}},
    built_in=True,
)


def student_request(teacher: Teacher, options: Mapping[str, Any]) -> Request:
    own = {match_name(name, OPTIONS, "option"): value for name, value in options.items()}
    kept = teacher.kept_transforms
    # A run's folder may come from anywhere, so code of one's own is imported only if the user names it.
    built_in = [name for name in kept if ":" not in name]
    inherited = {name: getattr(teacher.config, name) for name in _INHERITED}
    wanted = transform_names(own.get("pseudo_domains") or "+".join(built_in))
    if unsafe := [name for name in wanted if name not in kept]:
        raise PmdgError(
            f"The teacher's run did not show that {unsafe[0]} keeps the class. "
            f"Choose --pseudo-domains among {', '.join(kept)}."
        )
    inherited |= {
        "pseudo_domains": "+".join(wanted),
        "transforms": {name: table for name, table in inherited["transforms"].items() if name in wanted},
        "flip": teacher.kept_flip,
    }
    request = make_request(RECIPE, **inherited)
    if own.get("backbone") not in (None, request.config().backbone):
        request = Request((*request.layers, _FOR_OTHER_NETWORKS))
    return request.with_options(**own)
