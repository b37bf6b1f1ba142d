"""How checking, caching and listing scale.

python benchmarks/data.py PACS_FOLDER [first-pass] [growth] [listing] [photos]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from pictures import jpegs, write_classes
from PIL import Image

import pmdg
from pmdg.config import Config
from pmdg.data import find_images, load_splits
from pmdg.runtime.process import tune_process, usable_cores

_REPEATS = 3
_MEASURE_LOADING = """
import sys, time, psutil
from pmdg.config import Config
from pmdg.data import load_splits
before, start = psutil.Process().memory_info().rss, time.perf_counter()
[images] = load_splits(Config(data=sys.argv[1])).train.values()
seconds = time.perf_counter() - start
for image in images:
    pass
print(seconds, psutil.Process().memory_info().rss - before)
"""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def decode_bare(paths: list[Path], threads: int) -> None:
    """Pillow alone: no listing, hashing, orientation or writing."""

    def decode(share: int) -> None:
        for path in paths[share::threads]:
            np.asarray(Image.open(path).convert("RGB"))

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(decode, range(threads)))


def compare_with_bare(title: str, config: Config) -> None:
    paths = list(find_images([config.data]))
    bare, first, second = [], [], []
    for _ in range(_REPEATS):
        shutil.rmtree(Path(os.environ["PMDG_CACHE"], "decoded"), ignore_errors=True)
        bare.append(seconds(lambda: decode_bare(paths, usable_cores())))
        first.append(seconds(lambda: load_splits(config)))
        second.append(seconds(lambda: load_splits(config)))
    print(
        f"{title}, {usable_cores()} threads: bare decoding {len(paths) / min(bare):,.0f} images/s, "
        f"checking and caching {len(paths) / min(first):,.0f} ({min(bare) / min(first):.0%}); "
        f"second start {min(second):.2f} s"
    )


def first_pass(pacs: Path, scratch: Path) -> None:
    compare_with_bare("PACS", Config(data=str(pacs), source=("photo",)))


def growth(pacs: Path, scratch: Path) -> None:
    for count in (10_000, 100_000):
        root = write_classes(scratch / str(count), count, jpegs(64, 64))
        for start in ("first", "second"):
            output = subprocess.check_output([sys.executable, "-c", _MEASURE_LOADING, root])
            took, grown = map(float, output.split())
            print(f"{count:,} images, {start} start: {took:.2f} s, {grown / 1e6:.0f} MB more after an epoch")


def listing(pacs: Path, scratch: Path) -> None:
    """Links to one folder stand for 1,000 classes, so every entry comes from the system's cache."""
    files = write_classes(scratch / "files", 1300, lambda number: b"", classes=1) / "c0"
    (scratch / "all").mkdir()
    for label in range(1000):
        (scratch / "all" / f"n{label:08}").symlink_to(files)
    code = "import sys; from pmdg.cli import main; main(sys.argv[1:])"
    command = [sys.executable, "-c", code, "data", "check", str(scratch / "all")]
    times = [time.perf_counter()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as check:
        assert check.stderr is not None
        for line in check.stderr:
            times.append(time.perf_counter())
            print(f"1,300,000 files, after {times[-1] - times[0]:.1f} s: {line}", end="")
            if line.startswith("Checking"):
                check.terminate()
                break


def photos(pacs: Path, scratch: Path) -> None:
    large = write_classes(scratch / "large", 100, jpegs(4000, 3000))
    small = write_classes(scratch / "small", 100, jpegs(227, 227))
    compare_with_bare("12-megapixel JPEGs", Config(data=str(large)))
    options: dict[str, Any] = {"backbone": "resnet18", "pretrained": False, "steps": 4, "batch_size": 16}
    took: dict[Path, list[float]] = {small: [], large: []}
    for repeat in range(_REPEATS):
        for data, times in took.items():
            run = pmdg.train(data, out=scratch / f"run-{data.name}-{repeat}", **options)
            times.append(run.result["seconds"])
    print(f"ResNet-18 trains on them in {min(took[large]) / min(took[small]):.2f}× the time of 227×227 ones")


def main() -> None:
    parts = {"first-pass": first_pass, "growth": growth, "listing": listing, "photos": photos}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    arguments = parser.parse_args()
    tune_process()
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["PMDG_CACHE"] = str(Path(scratch, "cache"))
            parts[name](arguments.pacs, Path(scratch))


if __name__ == "__main__":
    main()
