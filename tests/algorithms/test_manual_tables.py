"""The examples run, and the manual's tables are current. As a script, this file rewrites the tables."""

import re
import runpy
from pathlib import Path

from algorithms.toys import build, toy_batch

from pmdg.algorithms.catalogue import describe, describe_hparams
from pmdg.registry import ALGORITHMS
from pmdg.training.swad import Swad

ROOT = Path(__file__).parents[2]
MANUAL = ROOT / "docs/algorithms.md"


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def hparam_row(owner, hparams):
    def cell(value):
        return f"{value:g}" if isinstance(value, float) else str(value).lower()

    names = "<br>".join(f"`{each['name']}`" for each in hparams)
    defaults = "<br>".join(cell(each["default"]) for each in hparams)
    return [owner, names, defaults, "<br>".join(each["search"] for each in hparams)]


def current_manual():
    described = {name: describe(name) for name in ALGORITHMS.built_in}
    own = {
        name: [each for each in about["hparams"] if not each["common"]] for name, about in described.items()
    }
    owners = {"All": described["ERM"]["hparams"], **own, "SWAD": describe_hparams(Swad)}
    tables = {
        "algorithms": table(
            ["Name", "What it does", "Paper", "Least domains", "Loss only"],
            [
                [name, a["summary"], a["paper"], str(a["least_domains"]), "yes" if a["loss_only"] else "no"]
                for name, a in described.items()
            ],
        ),
        "frozen": table(
            ["Algorithms", "On a frozen backbone"],
            [
                [", ".join(name for name, a in described.items() if not a["needs_images"]), "They train."],
                *([name, f"{a['needs_images']}."] for name, a in described.items() if a["needs_images"]),
            ],
        ),
        "hyperparameters": table(
            ["Algorithm", "Name", "Default", "Search"],
            [hparam_row(owner, hparams) for owner, hparams in owners.items() if hparams],
        ),
    }
    pattern = re.compile(r"(<!-- generated: (\w+) -->\n\n)(\|.*\n)*")
    text, count = pattern.subn(lambda match: match[1] + tables[match[2]], MANUAL.read_text(encoding="utf-8"))
    assert count == len(tables)
    return text


def test_the_tables_of_the_manual_are_current():
    assert MANUAL.read_text(encoding="utf-8") == current_manual(), (
        "In tests/: python -m algorithms.test_manual_tables"
    )


def test_the_manual_shows_the_example_as_it_is():
    code = (ROOT / "examples/new_algorithm.py").read_text(encoding="utf-8")
    assert code[code.index("class ") :] in MANUAL.read_text(encoding="utf-8")


def test_the_loop_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples/own_loop.py"))
    assert int(re.search(r"(\d+)%", capsys.readouterr().out)[1]) >= 90


def test_targets_is_another_name_for_soft_labels():
    batch = toy_batch(0, mixed=True)
    out = build("ERM").outputs(batch)
    assert out.targets is out.soft_labels and batch.targets is batch.soft_labels


def test_the_new_algorithm_trains_under_its_module_name(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    algorithm = build("new_algorithm:Consistency", {"agreement": "2", "lr": 0.01})
    logs = [algorithm.update(toy_batch(step, paired=True)) for step in range(30)]
    assert logs[-1]["loss"] < logs[0]["loss"] / 2 and logs[-1]["penalty"] > 0
    assert describe("new_algorithm:Consistency")["summary"].startswith("Asks the pseudo-domains")


if __name__ == "__main__":
    MANUAL.write_text(current_manual(), encoding="utf-8")
