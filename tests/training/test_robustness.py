import json
import subprocess
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from training.tiny import PMDG, TINY, flags

import pmdg
from pmdg.cli.robustness import _print_confusion
from pmdg.evaluation.shifts import SHIFTS


@pytest.mark.parametrize("name", SHIFTS)
@given(st.integers(16, 100), st.integers(0, 1000))
def test_a_shift_changes_a_copy_repeatably(name, size, seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (size, size, 3), np.uint8)
    before = pixels.copy()
    first, second = (SHIFTS[name](pixels, np.random.default_rng(seed)) for _ in range(2))
    assert (first.shape, first.dtype) == (pixels.shape, np.uint8)
    assert np.array_equal(first, second) and np.array_equal(pixels, before)
    assert not np.array_equal(first, pixels)


def test_a_run_without_targets_reports_shifts_and_eval_repeats_them(shapes, finished, tmp_path):
    command = [*PMDG, "train", shapes / "studio", "--out", tmp_path, *flags(TINY)]
    printed = subprocess.check_output(command, text=True)
    result = pmdg.Run(tmp_path).result
    robustness = result["robustness"]
    assert robustness["unshifted"] == result["validation"]["studio"]
    assert robustness["accuracy"][robustness["worst_shift"]] == min(robustness["accuracy"].values())
    assert robustness["per_class"][robustness["worst_class"]] == min(robustness["per_class"].values())
    counts = Counter()
    for name, row in robustness["confusion"].items():
        counts.update(all=sum(row.values()), right=row.get(name, 0))
    assert counts["all"] == len(SHIFTS) * result["data"]["images"]["validation"]["studio"]
    assert counts["right"] / counts["all"] == pytest.approx(robustness["mean"])
    assert "low light" in printed and "proxy" in printed

    again = subprocess.check_output([*PMDG, "eval", tmp_path, "--suite", "shifts", "--json"])
    assert json.loads(again) == robustness
    assert finished.result["robustness"] is None


def test_many_classes_get_their_commonest_confusions(capsys):
    matrix = {f"c{number}": {f"c{number}": 50, "c0": number} for number in range(1, 30)}
    _print_confusion(matrix)
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "c0" in line]
    assert rows == [[f"c{number}", "c0", str(number)] for number in range(29, 19, -1)]
