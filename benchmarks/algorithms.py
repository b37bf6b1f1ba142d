"""Each algorithm's step time and peak memory relative to ERM, on ResNet-18 with three domains.

    python benchmarks/algorithms.py [NAME…] [--image-size 96] [--batch-size 32] [--repeats 4]

Every penalty is past its warm-up. An algorithm's steps alternate with those of its yardsticks, and the
fastest of each counts. "Needed" is the time of the backbone passes that the mathematics calls for.
Memory is the peak of live tensors: weights, optimiser state, gradients and activations.
"""

import argparse
import gc
import os
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import accumulate
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from pmdg.algorithms import Algorithm, Context, Minibatch, Problem, build_algorithm, resolve_hparams
from pmdg.batch import Batch
from pmdg.models.backbone import Backbone, BackboneSpec
from pmdg.models.classifier import Classifier, Layout
from pmdg.progress import console
from pmdg.registry import ALGORITHMS
from pmdg.runtime.device import choose_device, describe_hardware, has_bfloat16
from pmdg.runtime.process import tune_process

CLASSES, DOMAINS = 7, 3

# The yardsticks that one step needs, on average. An algorithm that is not listed needs one ERM step.
NEEDS: dict[str, dict[str, float]] = {
    "ADRMX": {"erm": 2 / 3, "forward": 4 / 3},  # Two backbones; two turns in three are the discriminator's.
    "ARM": {"with_context_net": 1},
    "CDANN": {"erm": 1 / 2, "forward": 1 / 2},
    "DANN": {"erm": 1 / 2, "forward": 1 / 2},
    "ERMPlusPlus": {"erm": 1, "forward": 1},
    "IGA": {"second_derivative": 1},
    "MIRO": {"frozen_erm": 1, "frozen_forward": 1},
    "MLDG": {"erm": 2 / 3},  # One of the three domains sits out.
    "SagNet": {"erm": 2},
    "Transfer": {"erm": 2, "forward": 1},
}
STEPS_PER_CYCLE = {"ADRMX": 3, "CDANN": 2, "DANN": 2}


class Bench:
    def __init__(self, image_size: int, batch_size: int, repeats: int) -> None:
        self.device, self.repeats = choose_device(), repeats
        self.problem = Problem(CLASSES, DOMAINS, batch_size)
        self.spec = partial(BackboneSpec, "resnet18", image_size, False, bfloat16=has_bfloat16(self.device))
        images = torch.rand(DOMAINS, batch_size, 3, image_size, image_size, device=self.device)
        labels = torch.randint(CLASSES, (DOMAINS, batch_size), device=self.device)
        self.batch = Minibatch.from_batch(Batch(images, labels), CLASSES)
        self.yardstick = cache(self.make_yardstick)

    def build(self, name: str, freeze_bn: bool = False) -> Algorithm:
        defaults = resolve_hparams(name, {}, dataset="PACS")
        no_warm_up = {key: 0 for key in defaults if key.endswith("iters") or key == "linear_steps"}
        make_featurizer = partial(Backbone, self.spec(freeze_bn=freeze_bn))
        return build_algorithm(name, no_warm_up, self.problem, make_featurizer, Context(self.device))

    def make_yardstick(self, kind: str) -> Callable[[], Any]:
        erm = self.build("ERM", freeze_bn=kind.startswith("frozen"))
        if kind.endswith("erm"):
            return partial(erm.update, self.batch)
        if kind.endswith("forward"):
            return partial(torch.no_grad()(erm.classifier), self.batch.images)
        if kind == "second_derivative":
            return partial(second_derivative, erm.classifier, self.batch)
        layout = Layout(CLASSES, context_group=self.problem.batch_size)
        return partial(one_pass, Classifier(layout, erm.make_featurizer).to(self.device), self.batch)

    def measure(self, name: str) -> tuple[float, float, int]:
        """The time of a step over ERM's and over what is needed, and the peak of memory in bytes."""
        cycle, needs = STEPS_PER_CYCLE.get(name, 1), NEEDS.get(name, {"erm": 1})

        def steps(count: int) -> None:
            for _ in range(count):
                algorithm.update(self.batch)

        gc.collect()
        with torch.profiler.profile(profile_memory=True) as profile:
            algorithm = self.build(name)
            steps(
                2 * cycle + (name == "ERMPlusPlus")
            )  # Also the warm-up; the second step holds Adam's state.
        jobs = {kind: self.yardstick(kind) for kind in ("erm", *needs)}
        seconds = self.fastest(jobs | {"cycle": partial(steps, cycle)})
        step = seconds["cycle"] / cycle
        needed = sum(share * seconds[kind] for kind, share in needs.items())
        return step / seconds["erm"], step / needed, peak_bytes(profile, self.device)

    def fastest(self, jobs: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
        seconds = dict.fromkeys(jobs, float("inf"))
        for _ in range(self.repeats):
            for kind, job in jobs.items():
                started = time.perf_counter()
                job()
                if self.device.type != "cpu":
                    torch.accelerator.synchronize()
                seconds[kind] = min(seconds[kind], time.perf_counter() - started)
        return seconds


def one_pass(classifier: Classifier, batch: Minibatch) -> None:
    torch.autograd.grad(
        cross_entropy(classifier(batch.images), batch.soft_labels), list(classifier.parameters())
    )


def second_derivative(classifier: Classifier, batch: Minibatch) -> None:
    weights = list(classifier.parameters())
    for domain in batch.domains():
        risk = cross_entropy(classifier(domain.images), domain.soft_labels)
        slopes = torch.autograd.grad(risk, weights, create_graph=True)
        torch.autograd.grad(slopes, weights, [slope.detach() for slope in slopes])


def peak_bytes(profile: Any, device: torch.device) -> int:
    changes = [
        event
        for event in profile.profiler.kineto_results.events()
        if event.name() == "[memory]" and event.device_type().name.lower() == device.type
    ]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", type=ALGORITHMS.canonical, default=list(ALGORITHMS.built_in))
    parser.add_argument("--image-size", type=int, default=96)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()

    tune_process()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler writes into the table.
    console.quiet = True
    bench = Bench(options.image_size, options.batch_size, options.repeats)
    print(f"{describe_hardware(bench.device)}\n")
    print("| Algorithm | Time / ERM | Time / needed | Memory / ERM |\n|---|---|---|---|")
    erm_bytes = 0
    for name in dict.fromkeys(["ERM", *options.names]):
        over_erm, over_needed, peak = bench.measure(name)
        erm_bytes = erm_bytes or peak
        print(f"| {name} | {over_erm:.2f} | {over_needed:.2f} | {peak / erm_bytes:.2f} |", flush=True)
    print(f"\nERM's peak is {erm_bytes / 1e6:,.0f} MB.")


if __name__ == "__main__":
    main()
