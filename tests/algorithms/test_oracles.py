"""Replays the reference implementations' updates. The folder's README.md describes the format."""

import json
import math
import os
import re
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import pytest
import torch
from algorithms.toys import Conv, Mlp, float64
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import one_hot

from pmdg.algorithms import Context, Minibatch, Problem, build_algorithm, resolve_hparams
from pmdg.algorithms.core.draws import StepDraws
from pmdg.training.swad import Swad

ORACLES = Path(os.environ.get("PMDG_ALGORITHM_ORACLES") or Path(__file__).parents[1] / "oracles/algorithms")
TOLERANCE = {"rtol": 1e-8, "atol": 1e-8}

# Options of the reference that crash, do nothing, or train nothing.
LEFT_OUT = {
    "CAD": {"is_project"},
    "CondCAD": {"is_project"},
    "Transfer": {"gda", "beta1", "weight_decay_d"},
    "ERMPlusPlus": {"lars"},
}
ALWAYS_LINEAR = ("TRM", "MIRO")
LAYER_KINDS = {"fc": nn.Linear, "conv": nn.Conv2d, "bn": nn.BatchNorm1d | nn.BatchNorm2d}


def read(name):
    return json.loads((ORACLES / name).read_text())


@cache
def tensors(name):
    return load_file(ORACLES / f"{name}.safetensors")


@dataclass(frozen=True)
class RecordedDraws(StepDraws):
    recorded: dict

    def order(self, name, count):
        return self.recorded[name]

    below = order

    def beta(self, name, alpha, count):
        return torch.tensor(self.recorded[name]).reshape(count).tolist()

    def uniform(self, name, like):
        return torch.tensor(self.recorded[name]).view_as(like)

    def permutation(self, name, rows):
        return torch.tensor(self.recorded[name])

    permutation_within_classes = permutation

    def distinct_pairs(self, name, counts):
        return torch.tensor([pair or [0, 0] for pair in self.recorded[name]])


@dataclass(frozen=True)
class Replay(Context):
    steps: tuple = ()

    def draws(self, step):
        return RecordedDraws(self.seed, step, self.steps[step].get("draws", {}))


def minibatch(oracle, case, step):
    domains = [f"{case['batches']}.step{step}.domain{k}" for k in range(case["num_domains"])]
    images = [tensors("batches")[f"{domain}.x"] for domain in domains]
    labels = torch.cat([tensors("batches")[f"{domain}.y"] for domain in domains])
    soft_labels = labels if labels.ndim == 2 else one_hot(labels.long(), oracle["num_classes"])
    return Minibatch(torch.cat(images).double(), soft_labels.double(), tuple(map(len, images)))


def build(oracle, case):
    name, sizes = oracle["algorithm"], (oracle["input_shape"], oracle["hidden"], oracle["features"])
    hparams = {key: value for key, value in case["hparams"].items() if key not in LEFT_OUT.get(name, ())}
    if name in ALWAYS_LINEAR:
        hparams["nonlinear_classifier"] = False
    freeze_bn, class_balanced = hparams.pop("freeze_bn", False), hparams.pop("class_balanced", False)

    def make_featurizer(**options):
        kind = (
            Conv if case["featurizer"] == "conv" else partial(Mlp, batch_norm=case["featurizer"] == "mlp_bn")
        )
        featurizer = kind(*sizes, **options)
        featurizer.freeze_bn = freeze_bn
        return featurizer

    batch_size = max(minibatch(oracle, case, 0).sizes)
    problem = Problem(oracle["num_classes"], case["num_domains"], batch_size, class_balanced)
    return build_algorithm(name, hparams, problem, make_featurizer, Replay(steps=tuple(case["steps"])))


def find_weight(algorithm, name):
    role, *layer, kind = name.split(".")
    owner = getattr(algorithm, "objective", algorithm)
    network = algorithm.network
    if numbered := re.fullmatch(r"domain_head(\d+)", role):
        return getattr(owner.domain_heads[int(numbered[1])], kind)
    in_network = {"featurizer": network.featurizer, "classifier": network.head, "context": network.context}
    module = in_network[role] if role in in_network else getattr(owner, role)
    if layer and role.endswith("featurizer"):
        module = getattr(module, layer[0])
    elif layer:
        layer_kind, number = re.fullmatch(r"([a-z]+)(\d+)", layer[0]).groups()
        module = [each for each in module.modules() if isinstance(each, LAYER_KINDS[layer_kind])][
            int(number) - 1
        ]
    return getattr(module, kind)


CASES = [
    pytest.param(oracle, case, id=f"{oracle['algorithm']}-{case['name']}")
    for oracle in (read(path) for path in sorted(ORACLES.absolute().glob("cases/*.json")))
    for case in oracle["cases"]
]
assert CASES, f"{ORACLES} holds no cases"


@pytest.mark.algorithm_oracle
@pytest.mark.parametrize(("oracle", "case"), CASES)
@float64()
def test_updates_match_the_reference(oracle, case):
    algorithm = build(oracle, case)
    for key in case["weights"]:
        weight, initial = find_weight(algorithm, key.partition(":")[0]), tensors("weights")[key]
        assert weight.shape == initial.shape, key
        weight.detach().copy_(initial)
    for copy, original in (("adversary", algorithm.network.head), ("average", algorithm.network)):
        if hasattr(algorithm, copy):
            getattr(algorithm, copy).load_state_dict(original.state_dict())

    for step, expected in enumerate(case["steps"]):
        logs = algorithm.update(minibatch(oracle, case, step))
        for name, value in expected["losses"].items():
            if (oracle["algorithm"], name) != ("VREx", "nll"):  # The reference logs the last domain's alone.
                assert abs(logs[name].item() - value) <= 1e-8 * (1 + abs(value)), (step, name)

    classifier, probe = algorithm.classifier.eval(), tensors("batches")["probe"].double()
    for key, images in (("probe_logits", probe), ("probe_logits_first5", probe[:5])):
        if key in case:
            torch.testing.assert_close(classifier(images), torch.tensor(case[key]), **TOLERANCE)


def test_defaults_and_random_draws_are_domainbeds():
    records = read("hparams.json")
    assert records
    for record in records:
        name, expected = record["algorithm"], dict(record["values"])
        for key in LEFT_OUT.get(name, ()):
            expected.pop(key, None)
        if name == "EQRM":
            expected["eqrm_burnin_iters"] = math.ceil(expected["eqrm_burnin_iters"])
        if name == "SANDMask" and record["hparams_seed"] == 0:
            expected["tau"] = 0.5
        where = {key: record[key] for key in ("dataset", "hparams_seed", "trial_seed")}
        resolved = resolve_hparams(name, {}, **where)
        for key, value in expected.items():
            same = pytest.approx(value, rel=1e-12, abs=0) if isinstance(value, float) else value
            assert resolved[key] == same, (key, record)


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("curve", read("swad.json"), ids=lambda curve: curve["name"])
@float64()
def test_swad_averages_the_segments_of_the_reference(curve, resume, tmp_path):
    losses, every = curve["val_losses"], curve["checkpoint_freq"]
    # The weights spell out the current segment, and the bias the current step.
    model = nn.Linear(len(losses), 1).requires_grad_(False)
    swad, stopped_at = Swad(model, curve), None
    for step in range((len(losses) - 1) * every + 1):
        segment = math.ceil(step / every)
        model.weight.copy_(one_hot(torch.tensor(segment), len(losses)))
        model.bias.fill_(step)
        swad.after_update()
        if step % every == 0 and swad.after_evaluation(losses[segment]):
            stopped_at = segment
            break
        if resume and step % 7 == 0:
            torch.save(swad.training_state(), tmp_path / "state")
            swad = Swad(model, curve)
            swad.load_training_state(torch.load(tmp_path / "state", weights_only=True))
    swad.finish(lambda count: pytest.fail("There is no BatchNorm to estimate."))

    assert stopped_at == curve["stopped_at"]
    assert swad.threshold == pytest.approx(curve["threshold"])
    assert model.weight[0].tolist() == pytest.approx(curve["segment_weights"], abs=1e-10)
    assert model.bias.item() == pytest.approx(curve["averaged_step"])
