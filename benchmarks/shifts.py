"""The default recipe on real shifts: its balanced accuracy, the share of each part, and its cost.

    python benchmarks/shifts.py TASKS --out DIR [--source NAME…] [--against CHECKOUT]

TASKS holds TASK/DOMAIN/CLASS/image. Targets are scored whole. The same command resumes.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from shift_tasks import Task, find_tasks, print_table

import pmdg
from pmdg.data import load_labelled

NO_VIEWS = {"pseudo_domains": "Org", "flip": False, "hue_jitter": False, "fine_tune": False}
PARTS = {
    "The head alone": NO_VIEWS | {"class_names": False},
    "Head and names: no pseudo-domains": NO_VIEWS,
    "Head and pseudo-domains: no names": {"class_names": False, "fine_tune": False},
    "Every candidate kept": {
        "pseudo_domains": "Org+RC+TA+IM+Sketch",
        "flip": True,
        "hue_jitter": True,
        "fine_tune": False,
    },
}


def timed_run(data: Path, targets: list[Path], out: Path, cache: Path, checkout: Path | None = None) -> float:
    """The core-seconds of `pmdg train` with no option but the targets, on one thread."""
    record = out.with_name(f"{out.name}.seconds")
    if not record.exists():
        shutil.rmtree(out, ignore_errors=True)
        environment = os.environ | {"PMDG_CACHE": str(cache), "OMP_NUM_THREADS": "1"}
        environment |= {"PYTHONPATH": str(checkout.resolve() / "src")} if checkout else {}
        command = [sys.executable, "-m", "pmdg", "train", data, "--out", out, "--target", *targets]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, env=environment, check=True, stdout=sys.stderr)
        record.write_text(str(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before))
    return float(record.read_text())


def balanced(run: Path, split: str = "test") -> float:
    per_class = json.loads((run / "result.json").read_bytes())["per_class"][split]
    return 100 * fmean(fmean(classes.values()) for classes in per_class.values())


def names_alone(task: Task, run: Path) -> float:
    from torch import from_numpy

    from pmdg.features.extractor import Extractor
    from pmdg.features.names import embed_names, in_words
    from pmdg.inference.scores import Score
    from pmdg.runtime.ranks import Ranks

    model = pmdg.load(run)
    backbone = model.classifier.featurizer
    extractor = Extractor(backbone, model.framing, model.device, Ranks())
    names = embed_names(backbone.architecture.text_tower, [in_words(name) for name in model.classes])
    scores = []
    for target in task.targets:
        [images] = load_labelled(target, classes=model.classes, image_size=model.framing.size).sets.values()
        cosines = extractor.features(images)[:, : names.shape[1]] @ names.T
        scores.append(Score.of(cosines, from_numpy(images.labels)).balanced_accuracy)
    return 100 * fmean(scores)


def with_other_labels(task: Task, out: Path) -> Path:
    """A copy of the source in which every tenth image has the next class, and one class another name."""
    classes = sorted(path for path in (task.folder / task.source).iterdir() if path.is_dir())
    for number, folder in enumerate(classes):
        for place, image in enumerate(sorted(folder.iterdir())):
            label = classes[(number + (place % 10 == 0)) % len(classes)].name
            name = f"other {label}" if label == classes[0].name else label
            (out / name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(image, out / name / f"{number}-{image.name}")
    return out


def measure(task: Task, out: Path) -> tuple[dict[str, float], dict[str, float]]:
    source, cache = task.folder / task.source, out / "cache"
    seconds = {"The default": timed_run(source, task.targets, out / "default", cache)}
    relabelled = with_other_labels(task, out / "relabelled")
    seconds["Again, with other labels"] = timed_run(relabelled, task.targets, out / "again", cache)

    os.environ["PMDG_CACHE"] = str(cache)
    accuracy = {"Names alone": names_alone(task, out / "default")}
    for number, (title, options) in enumerate(PARTS.items()):
        run = pmdg.train(source, target=task.targets, out=out / f"part-{number}", **options)
        run.model_path.unlink(missing_ok=True)
        accuracy[title] = balanced(run.folder)
    accuracy["**The default**"] = balanced(out / "default")
    accuracy["Its source validation"] = balanced(out / "default", "validation")
    return accuracy, seconds


def measure_checkout(task: Task, out: Path, checkout: Path) -> tuple[float, float]:
    run = out / "against"
    seconds = timed_run(task.folder / task.source, task.targets, run, out / "cache-against", checkout)
    return balanced(run), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--source", nargs="+", default=[], help="the domains to train on")
    parser.add_argument("--against", type=Path, help="a checkout of pmdg whose default is run too")
    arguments = parser.parse_args()

    tasks, tables = find_tasks(arguments.tasks, arguments.source), ({}, {})
    for task in tasks:
        measured = measure(task, arguments.out.resolve() / task.name)
        if arguments.against:
            theirs = measure_checkout(task, arguments.out.resolve() / task.name, arguments.against)
            for table, value in zip(measured, theirs, strict=True):
                table["The other checkout's default"] = value
        for table, values in zip(tables, measured, strict=True):
            for title, value in values.items():
                table.setdefault(title, []).append(value)
    print("Balanced accuracy on the targets\n")
    print_table(tasks, tables[0])
    print("Core-seconds, from an empty cache and then a full one\n")
    print_table(tasks, tables[1], digits=0)


if __name__ == "__main__":
    main()
