"""Writes tests/stored/format1: tiny runs of the commit 248b6b7, and what that commit answered for them.

    PYTHONPATH=CHECKOUT_OF_248b6b7/src python scripts/write_stored_runs.py NEW_FOLDER

It uses that commit's internals, and does not run with later code.
"""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from PIL import Image

import pmdg
from pmdg.errors import Interrupted
from pmdg.experiments.shapes import draw_dataset
from pmdg.training.trainer import Trainer

PLACEHOLDER = "@ROOT@"
TINY = {"source": "studio", "pretrained": False, "image_size": 32, "device": "cpu", "precision": "fp32"}
PAPER = TINY | {"recipe": "paper", "backbone": "test_efficientnet", "batch_size": 8, "eval_every": 40}
# What the recipe chose for a pretrained backbone. GroupNorm gives usable features without pretraining.
ROBUST = TINY | {
    "recipe": "robust",
    "backbone": "test_efficientnet_gn",
    "effort": 0.5,
    "linear_probe": True,
    "freeze_bn": True,
    "class_balanced": True,
    "keep": "sound",
    "batch_size": 8,
    "schedule": "cosine",
    "warmup_steps": 15,
    "hp": {"lr": 1.5e-4},
}
SWEEP = (
    "--recipe paper --algorithm ERM SD --source studio --seeds 0 --backbone test_efficientnet "
    "--no-pretrained --image-size 32 --batch-size 8 --steps 121 --eval-every 40 --hp.lr 0.003 "
    "--device cpu --precision fp32"
)


def draw_small_shapes(folder: Path) -> None:
    draw_dataset(folder, images_per_class=10)
    for style in ("neon", "ink"):
        shutil.rmtree(folder / style)
    for path in folder.rglob("*.png"):
        Image.open(path).reduce(3).save(path, optimize=True)


def train_until(updates: int, data: Path, out: Path, options: dict[str, Any]) -> None:
    update = Trainer.update

    def update_then_interrupt(trainer: Trainer, batch: pmdg.Batch) -> None:
        update(trainer, batch)
        if trainer.updates == updates:
            signal.raise_signal(signal.SIGINT)

    with patch.object(Trainer, "update", update_then_interrupt), suppress(Interrupted):
        pmdg.train(data, out=out, **options)


def confidences(run: Path, data: Path) -> dict[str, dict[str, float]]:
    images = sorted(data.glob("*/*/000.png"))
    table: dict[str, dict[str, float]] = {}
    for path, label, confidence in pmdg.load(run, precision="fp32").predict(images, top_k=6):
        table.setdefault(Path(path).relative_to(data).as_posix(), {})[label] = round(confidence, 7)
    return table


def printed(*words: object) -> str:
    return subprocess.check_output([sys.executable, "-m", "pmdg", *map(str, words)], text=True)


def write_runs(root: Path) -> dict[str, Any]:
    data = root / "shapes"
    draw_small_shapes(data)
    finished = pmdg.train(data, out=root / "finished", **PAPER, steps=121, hp={"lr": 0.003}).folder
    printed("sweep", data, "--out", root / "sweep", *SWEEP.split())
    expected: dict[str, Any] = {
        "finished": {
            "confidences": confidences(finished, data),
            "eval": json.loads(printed("eval", finished, "--json", "--precision", "fp32")),
            "report": pmdg.report(finished).render("csv"),
        },
        "sweep": {"report": pmdg.report(root / "sweep").render("csv")},
    }
    # Few steps remain, so that another CPU's rounding has no time to grow.
    broken = {"broken-paper": (42, PAPER | {"steps": 45, "hp": {"lr": 0.001}}), "broken-robust": (17, ROBUST)}
    for name, (updates, options) in broken.items():
        train_until(updates, data, root / name, options)
        (root / name / "model.safetensors").unlink()  # To save space. The checkpoint has the same weights.
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copytree(root / name, Path(folder, name))
            run = pmdg.train(out=copy, recipe=copy / "config.toml")
            expected[name] = {
                "metrics": run.metrics,
                "result": {key: run.result[key] for key in ("selection", "selected_step", "pseudo_domains")},
                "confidences": confidences(copy, data),
            }
    return expected


def make_portable(root: Path) -> None:
    shutil.make_archive(str(root / "shapes"), "zip", root / "shapes")
    shutil.rmtree(root / "shapes")
    for path in list(root.rglob("*")):
        if path.name.endswith(".lock") or path.name == "log.txt":
            path.unlink()
        elif path.suffix in (".toml", ".json"):
            path.write_text(path.read_text("utf-8").replace(str(root), PLACEHOLDER), "utf-8")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir(parents=True)
    answers = write_runs(target)
    (target / "expected.json").write_text(json.dumps(answers, indent=1, ensure_ascii=False) + "\n", "utf-8")
    make_portable(target)
