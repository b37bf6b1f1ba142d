"""Writes and reads `model.safetensors`, and loads timm's published classifiers."""

import os
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import timm
import torch
from timm.data import ImageNetInfo

from pmdg.errors import PmdgError
from pmdg.inference.framing import Framing
from pmdg.inference.model import Model
from pmdg.models.backbone import Backbone, BackboneSpec
from pmdg.models.classifier import Classifier
from pmdg.models.model_file import model_path, read_model_file, refusing_damage, write_model_file
from pmdg.models.novelty import Novelty
from pmdg.models.origins import TimmName, load_weights, origin_of, stored_architecture
from pmdg.runtime.device import choose_device, uses_bfloat16

_TIMM_PREFIX = "timm:"
_NOVELTY_PREFIX = "novelty."


def save(model: Model, spec: BackboneSpec, path: Path) -> None:
    featurizer = model.classifier.featurizer
    architecture = (
        featurizer.architecture
        if isinstance(featurizer, Backbone)
        else origin_of(spec.name).architecture(spec.name)
    )
    description = {
        "classes": model.classes,
        "framing": asdict(model.framing),
        "temperature": model.temperature,
        # The spec's own name may be a path, which means nothing on another machine.
        "backbone": asdict(replace(spec, name=architecture.name)),
        "architecture": asdict(architecture),
        "layout": model.classifier.layout,
    } | ({"saw_target": model.saw_target} if model.saw_target else {})
    novelty = model.novelty.state_dict(prefix=_NOVELTY_PREFIX) if model.novelty else {}
    write_model_file(path, description, model.classifier.state_dict() | novelty)


def load(
    model: str | os.PathLike[str],
    *,
    backbone: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Model:
    """`pmdg.load` for the models that run in torch."""
    name = os.fspath(model)
    if name.lower().startswith(_TIMM_PREFIX):
        if backbone:
            raise PmdgError(f"{name} is a whole model, so leave out the backbone {backbone}.")
        return _load_published(name[len(_TIMM_PREFIX) :], choose_device(device), precision)
    if name.lower().endswith((".onnx", ".pt2")):
        raise PmdgError(
            f"{name} is an exported file, which this command cannot use. Give the folder of its run."
        )
    path = model_path(name)
    if not path.is_file():
        raise PmdgError(f"There is no model at {path}. Give the folder of a run, or timm:NAME.")
    return _load_file(path, backbone, choose_device(device), precision)


def _load_file(path: Path, factory: str | None, device: torch.device, precision: str) -> Model:
    description, weights = read_model_file(path)
    with refusing_damage(path):
        spec, layout = BackboneSpec(**description["backbone"]), description["layout"]
        classes, temperature = tuple(description["classes"]), description["temperature"]
        framing = Framing(**description["framing"])
        architecture = stored_architecture(description, factory)

    bfloat16 = uses_bfloat16(precision, device) and (spec.bfloat16 or precision.lower() != "auto")
    spec = replace(spec, pretrained=False, bfloat16=bfloat16)
    with torch.random.fork_rng(devices=[]):  # Initial weights are drawn, only to be overwritten.
        classifier = Classifier.from_layout(layout, partial(Backbone, spec, architecture=architecture))
    of_novelty = {
        key.removeprefix(_NOVELTY_PREFIX): weights.pop(key)
        for key in list(weights)
        if key.startswith(_NOVELTY_PREFIX)
    }
    load_weights(classifier, weights, path)
    novelty = Novelty(**of_novelty).to(device) if of_novelty else None
    return Model(
        classifier.to(device).eval(),
        classes,
        framing,
        device,
        temperature,
        novelty,
        description.get("saw_target"),
    )


def _load_published(name: str, device: torch.device, precision: str) -> Model:
    name = TimmName().full_name(name, pretrained=True)
    published = timm.get_pretrained_cfg(name)
    assert published is not None
    classes = tuple(ImageNetInfo().label_names())
    if published.num_classes != len(classes):
        raise PmdgError(
            f"timm:{name} is not an ImageNet-1k classifier: it has {published.num_classes} classes."
        )
    size = published.input_size[-1]
    spec = BackboneSpec(name, size, bfloat16=uses_bfloat16(precision, device))
    crop_share = None if published.crop_mode == "squash" else published.crop_pct
    framing = Framing(size, crop_share, published.interpolation)
    return Model(Backbone(spec, keep_head=True).to(device).eval(), classes, framing, device)
