"""Checks that the working tree trains exactly as an earlier commit did.

    python scripts/compare_with_commit.py 248b6b7

Both train tiny `paper` runs of ERM, SD and DANN on the CPU. The exit status is 1 unless their logs and all
their weights are identical.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

REPOSITORY = Path(__file__).resolve().parents[1]
DATA = REPOSITORY / "tests" / "stored" / "format1" / "shapes.zip"
ALGORITHMS = ("ERM", "SD", "DANN")
TRAINING = """
import sys, pmdg
source, data, out, *algorithms = sys.argv[1:]
assert pmdg.__file__.startswith(source), f"pmdg was imported from {pmdg.__file__}"
for algorithm in algorithms:
    pmdg.train(
        data, out=f"{out}/{algorithm}", recipe="paper", algorithm=algorithm, source="studio",
        backbone="test_resnet", pretrained=False, image_size=32, steps=21, eval_every=5, batch_size=8,
        hp={"lr": 0.003}, device="cpu", precision="fp32",
    )
"""


def extract_source(commit: str, folder: Path) -> Path:
    archive = subprocess.run(
        ["git", "archive", "--format=zip", commit, "src"], cwd=REPOSITORY, stdout=subprocess.PIPE
    )
    if archive.returncode:
        sys.exit(f"Cannot read the commit {commit}.")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    return folder / "src"


def train_all(source: Path, data: Path, out: Path) -> None:
    environment = os.environ | {"PYTHONPATH": str(source), "PMDG_CACHE": str(out / "cache")}
    command = [sys.executable, "-c", TRAINING, str(source), str(data), str(out), *ALGORITHMS]
    training = subprocess.run(command, env=environment, capture_output=True, text=True)
    if training.returncode:
        sys.exit(f"Training with {source} failed:\n{training.stderr}")


def differences(run: Path, other: Path) -> list[str]:
    """The log, if it differs, and the names of the tensors that do."""
    logs = [
        [json.loads(line) for line in (folder / "metrics.jsonl").read_bytes().splitlines()]
        for folder in (run, other)
    ]
    first, second = (load_file(folder / "model.safetensors") for folder in (run, other))
    tensors = [name for name in first | second if not np.array_equal(first.get(name), second.get(name))]
    return tensors if logs[0] == logs[1] else ["the log", *tensors]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("commit")
    commit = parser.parse_args().commit
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        data, before, after = folder / "shapes", folder / "before", folder / "after"
        zipfile.ZipFile(DATA).extractall(data)
        train_all(extract_source(commit, folder), data, before)
        train_all(REPOSITORY / "src", data, after)
        found = {name: differences(before / name, after / name) for name in ALGORITHMS}
    for name, parts in found.items():
        verdict = f"{len(parts)} differences, first {', '.join(parts[:3])}" if parts else "identical"
        print(f"{name}: {verdict}")
    return int(any(found.values()))


if __name__ == "__main__":
    sys.exit(main())
