"""Every command and Python entry point, on small and large inputs, beside its floor.

    python benchmarks/interfaces.py [WORD…]      only the rows whose titles hold one of the words

Each row is a fresh process with an empty image cache. floor.py does the same decoding and the same passes of
the same network, and nothing else. Rows that need a model train it first, untimed.
"""

import os
import random
import shutil
import sys
from collections.abc import Iterator
from contextlib import chdir
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pictures import jpegs, write_classes
from processes import measure, measure_pmdg
from reports import write_runs

FLOOR = Path(__file__).with_name("floor.py").resolve()
RESNET, VIT, DEFAULT = "resnet18", "deit_small_patch16_224", "vit_base_patch16_siglip_224"
# Files, classes, and width and height.
DATASETS = {
    "tiny": (50, 2, (32, 32)),
    "huge": (50, 2, (4000, 3000)),
    "photos": (100, 10, (640, 480)),
    "many": (10_000, 10, (160, 120)),
    "vast": (100_000, 1000, (32, 32)),
}
READ_RUNS = """import json, pathlib
for file in pathlib.Path("runs").glob("*/*.json"):
    json.loads(file.read_bytes())
"""


class Row(NamedTuple):
    title: str
    ours: str
    """The arguments of a command, or a line of Python that starts with `pmdg.`."""
    floor: str
    """The arguments of floor.py, or a line of Python that starts with `import`."""
    needs: tuple[str, ...] = ()


def training(title: str, data: str, backbone: str, size: int, domains: str, steps: int) -> Iterator[Row]:
    """Validation at the first and the last step, and nine versions of a sample of it under shifts."""
    files, classes, _ = DATASETS[data]
    held_out = files // 5
    classified = 2 * held_out + 9 * min(held_out, max(200, 5 * classes))
    floor = f"--decode {data} --backbone {backbone} --size {size} --classes {classes} --classify {classified}"
    floor += f" --train {steps} {16 * len(domains.split('+'))}"
    options = {"backbone": backbone, "image_size": size, "pseudo_domains": domains, "steps": steps}
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    yield Row(
        f"train: {title}", f"train {data} --out out --no-pretrained --batch-size 16 {flags}", floor, (data,)
    )
    if data == "huge":
        call = f"pmdg.train('{data}', out='out', pretrained=False, batch_size=16, **{options})"
        yield Row(f"pmdg.train: {title}", call, floor, (data,))


def rows() -> Iterator[Row]:
    yield Row("--help", "--help", "import cyclopts, rich.console")
    shapes = f"--decode out --backbone {RESNET} --size 96 --classes 6"
    yield Row("demo", "demo --out out", f"{shapes} --classify 1600")

    yield from training("50 files of 32 px, 2 classes, ResNet-18, K=1", "tiny", RESNET, 32, "Org", 100)
    yield from training("50 files of 12 MP, ResNet-18, K=3", "huge", RESNET, 224, "Org+IM+IM", 12)
    six = "Org+IM+AM+RC+Sketch+CM"
    yield from training("100,000 files, 1,000 classes, ResNet-18, K=6", "vast", RESNET, 32, six, 100)
    yield from training("50 files, ViT-S, K=2", "tiny", VIT, 224, "Org+RA", 5)
    yield Row(
        "train: the default recipe at 112 px, 50 files",
        "train tiny --out out --image-size 112",
        f"--decode tiny --backbone {DEFAULT} --size 112 --classify {5 * 50 + 10 * 32 + 16}",
        ("tiny",),
    )

    for data, title, size in (("many", "10,000 files", 64), ("huge", "50 files of 12 MP", 224)):
        model, needs = f"model-{size}", (data, f"model-{size}")
        floor = f"--decode {data} --backbone {RESNET} --size {size} --classify {DATASETS[data][0]}"
        yield Row(f"eval: {title}, {size} px", f"eval {model} {data}", floor, needs)
        yield Row(f"predict: {title}, {size} px", f"predict {model} {data}", floor, needs)
        yield Row(
            f"model.predict: {title}, {size} px", f"pmdg.load('{model}').predict('{data}')", floor, needs
        )
    yield Row(
        "predict: 1 file",
        "predict model-224 photos/c0/0000000.jpg",
        f"--decode photos --files 1 --backbone {RESNET} --classify 1",
        ("photos", "model-224"),
    )
    for kind in ("onnx", "pt2"):
        floor = f"--backbone {RESNET} --export {kind}"
        yield Row(f"export: {kind}", f"export model-224 --out out/model.{kind}", floor, ("model-224",))

    for data, title in (
        ("tiny", "50 files of 32 px"),
        ("huge", "50 files of 12 MP"),
        ("vast", "100,000 files"),
    ):
        yield Row(f"data check: {title}", f"data check {data}", f"--decode {data}", (data,))
    for data, title in (("huge", "2 files of 12 MP"), ("vast", "2 of 100,000 files")):
        yield Row(f"preview: {title}", f"preview {data} --out out/a.png", "import torch, numba", (data,))
    # A sample of the source, and smaller ones under four transforms, the flip and the hue jitter.
    for data, title, size, passes in (
        ("photos", "100 files", 224, 100 + 5 * 64),
        ("many", "10,000 files", 64, 2000 + 5 * 300),
    ):
        yield Row(
            f"advise: {title}, ResNet-18, {size} px",
            f"advise {data} --backbone {RESNET}.tv_in1k --image-size {size} --out out/a.png",
            f"--decode {data} --backbone {RESNET} --size {size} --classify {passes}",
            (data,),
        )
    yield Row("report: 10,000 runs", "report runs", READ_RUNS, ("runs",))
    yield Row("pmdg.report: 10,000 runs", "pmdg.report('runs').frame()", READ_RUNS, ("runs",))


@cache
def prepare(name: str) -> None:
    if name in DATASETS:
        files, classes, size = DATASETS[name]
        write_classes(Path(name), files, jpegs(*size), classes)
    elif name == "runs":
        write_runs(Path(name), 10_000)
    else:
        prepare("photos")
        brief = (
            f"--backbone {RESNET} --no-pretrained --steps 1 --batch-size 2 --image-size {name.split('-')[1]}"
        )
        measure_pmdg("train", "photos", "--out", name, *brief.split())


def time_row(row: Row) -> None:
    for name in row.needs:
        prepare(name)
    for folder in ("out", "cache/decoded", "cache/features"):
        shutil.rmtree(folder, ignore_errors=True)
    is_python = row.ours.startswith("pmdg.")
    ours = measure("-c", f"import pmdg; {row.ours}") if is_python else measure_pmdg(*row.ours.split())
    floor = measure("-c", row.floor) if row.floor.startswith("import") else measure(FLOOR, *row.floor.split())
    least = floor.seconds + float(floor.output or 0)
    times = f"{ours.seconds:.1f} | {least:.1f} | {ours.seconds / least:.2f}×"
    print(f"| {row.title} | {times} | {ours.gigabytes:.2f} | {floor.gigabytes:.2f} |", flush=True)


def main(*words: str) -> None:
    random.seed(0)
    with TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["PMDG_CACHE"] = str(Path("cache").resolve())
        prepare("tiny")
        measure_pmdg("preview", "tiny")  # Compiles the kernels, which only an installation's first run does.
        print("| | Seconds | Floor | Ratio | Peak GB | Floor |\n|---|---|---|---|---|---|")
        for row in rows():
            if not words or any(word in row.title for word in words):
                time_row(row)


if __name__ == "__main__":
    main(*sys.argv[1:])
