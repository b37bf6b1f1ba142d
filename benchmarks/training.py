"""A training step with its data, and its peak memory: SD on Org+IM+IM, 96 images at 224 pixels.

python benchmarks/training.py PACS_FOLDER [--backbones resnet18.tv_in1k …]
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

from processes import measure

CONTENDERS = {
    "baseline": "DomainBed-style baseline",
    "tuned": "baseline with bfloat16 and channels-last",
    "pmdg": "pmdg",
    "bare": "bare network on a fixed batch",
}


def baseline_step(root: Path, backbone: str, tuned: bool) -> Callable[[], object]:
    from baseline import Baseline

    return Baseline(root, "photo", backbone, tuned=tuned).step


def pmdg_step(root: Path, backbone: str) -> Callable[[], object]:
    from pmdg.recipes import make_request
    from pmdg.training.api import planned_work
    from pmdg.training.trainer import Trainer

    with planned_work(make_request("paper", data=root, source="photo", backbone=backbone)) as work:
        trainer = Trainer(work)
    batches = trainer.loader.batches(trainer.remaining_steps)
    return lambda: trainer.update(next(batches))


def bare_step(backbone: str) -> Callable[[], object]:
    """The floor: no data, no algorithm, no bookkeeping."""
    import timm
    import torch

    from pmdg.runtime.device import choose_device, has_bfloat16

    device = choose_device()
    network = timm.create_model(backbone, pretrained=True, num_classes=7).to(
        device, memory_format=torch.channels_last
    )
    optimiser = torch.optim.Adam(network.parameters(), 5e-5, fused=True)
    images = torch.randn(96, 224, 224, 3, device=device).permute(0, 3, 1, 2)
    labels = torch.randint(7, (96,), device=device)

    def step() -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            loss = torch.nn.functional.cross_entropy(network(images), labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def images_per_second(contender: str, root: Path, backbone: str, seconds: float) -> float:
    import torch

    if contender in ("pmdg", "bare"):
        from pmdg.runtime.process import tune_process

        tune_process()
        step = pmdg_step(root, backbone) if contender == "pmdg" else bare_step(backbone)
    else:
        step = baseline_step(root, backbone, tuned=contender == "tuned")

    def rate(duration: float) -> float:
        steps, started = 0, time.perf_counter()
        while time.perf_counter() - started < duration:
            step()
            steps += 1
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return 96 * steps / (time.perf_counter() - started)

    step()  # Compiles kernels, and touches memory for the first time.
    rate(0 if contender == "baseline" else seconds / 3)
    return rate(seconds)


def measure_in_own_process(contender: str, root: Path, backbone: str, seconds: float) -> tuple[float, float]:
    """Images per second, and peak GB."""
    options = ["--backbones", backbone, "--seconds", str(seconds), "--only", contender]
    measured = measure(__file__, root, *options)
    return float(measured.output), measured.gigabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--backbones", nargs="+", default=["resnet18.tv_in1k", "resnet50.tv_in1k"])
    parser.add_argument(
        "--seconds", type=float, default=12, help="whole steps are timed for at least this long"
    )
    parser.add_argument("--only", choices=CONTENDERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        print(images_per_second(arguments.only, arguments.root, arguments.backbones[0], arguments.seconds))
        return

    for backbone in arguments.backbones:
        print(f"\n{backbone:42} images/s  speed  peak GB  memory")
        results = {}
        for contender, title in CONTENDERS.items():
            results[contender] = measure_in_own_process(
                contender, arguments.root, backbone, arguments.seconds
            )
            (rate, memory), (base_rate, base_memory) = results[contender], results["baseline"]
            print(
                f"{title:42} {rate:8.1f} {rate / base_rate:5.1f}× {memory:8.2f} {memory / base_memory:6.2f}×",
                flush=True,
            )


if __name__ == "__main__":
    main()
