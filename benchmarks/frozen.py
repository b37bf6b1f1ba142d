"""A sweep on a frozen backbone's cached features, against the same steps with the backbone trained.

    python benchmarks/frozen.py DATA --out DIR [--seeds N…]

The other time is extrapolated from a few steps of one run. Models are deleted as the sweep goes on.
"""

import argparse
import shutil
import time
from pathlib import Path

import pmdg

ALGORITHMS = ["ERM", "SD", "IRM", "VREx", "GroupDRO", "EQRM", "Fishr", "IGA", "ANDMask", "Fish"]
SETTINGS = {"pseudo_domains": "Org+IM", "flip": True, "hue_jitter": True, "steps": 100, "batch_size": 8}


class Enough(Exception):
    pass


def seconds_per_step(data: str, source: str, out: Path) -> float:
    times = []

    def note(event: pmdg.Event) -> None:
        if event.kind == "step":
            times.append(time.perf_counter())
        if len(times) == 5:
            raise Enough

    try:
        pmdg.train(data, source=source, out=out, algorithm="ERM", callback=note, **SETTINGS)
    except Enough:
        shutil.rmtree(out)
    return (times[-1] - times[1]) / 3  # The first step is followed by an evaluation.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()

    def sweep(out: Path, algorithm: str) -> tuple[float, object]:
        started = time.perf_counter()
        runs = pmdg.sweep(
            arguments.data,
            out=out,
            algorithm=algorithm,
            seeds=arguments.seeds,
            freeze_backbone=True,
            **SETTINGS,
        )
        seconds = time.perf_counter() - started
        for model in out.glob("*/model.safetensors"):
            model.unlink()
        return seconds, runs

    _, runs = sweep(arguments.out / "filling-the-cache", "ERM")
    frozen = sum(sweep(arguments.out / "frozen", algorithm)[0] for algorithm in ALGORITHMS)
    count = len(runs) * len(ALGORITHMS)
    trained = (
        count
        * SETTINGS["steps"]
        * seconds_per_step(arguments.data, runs.source[0], arguments.out / "trained")
    )
    print(pmdg.report(arguments.out / "frozen").remarks()[0])
    print(f"{count} runs: {frozen:,.0f} s frozen, {trained:,.0f} s trained, 1/{trained / frozen:.0f}")


if __name__ == "__main__":
    main()
