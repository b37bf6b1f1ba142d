"""`pmdg adapt` and `predict --abstain` on real shifts, in balanced accuracy on the targets.

    python benchmarks/new_site.py TASKS --out DIR [--source NAME…]

It reuses the cached features in the DIR of benchmarks/shifts.py. Random choices are drawn three times.
"""

import argparse
import os
import tempfile
from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image
from shift_tasks import Task, find_tasks, print_table

import pmdg
from pmdg.adaptation.adapting import adapt_head
from pmdg.adaptation.correction import Labels
from pmdg.data import load_labelled
from pmdg.features.extractor import split_at_features
from pmdg.features.source_sample import read_source_sample
from pmdg.inference.calibration import best_temperature
from pmdg.inference.scores import Score, auroc
from pmdg.progress import console
from pmdg.runtime.ranks import Ranks
from pmdg.training.api import planned_work
from pmdg.training.stages.choosing import choose_domains
from pmdg.training.stages.fitting import fit_head

DRAWS = range(3)


class Trained:
    """A default run on some of the source's classes, with the features of each target."""

    def __init__(self, task: Task, classes: list[str]) -> None:
        pairs = [
            (path, name) for name in classes for path in sorted((task.folder / task.source / name).iterdir())
        ]
        with tempfile.TemporaryDirectory() as folder:
            # With a target, the run skips its synthetic shifts.
            run = pmdg.train(pairs, target=task.targets[0], out=folder, page=False, fine_tune=False)
            self.whole, self.source = pmdg.load(run), read_source_sample(run.source_sample_path)
        extractor, self.model = split_at_features(self.whole, Ranks())
        self.targets = []
        for target in task.targets:
            found = load_labelled(target, classes=self.model.classes, image_size=self.model.framing.size)
            [images], unknown = (
                found.sets.values(),
                [extractor.features(each) for each in found.unknown.values()],
            )
            self.targets.append((extractor.features(images), images.labels, *unknown))

    def adapted(self, site: torch.Tensor, rows: np.ndarray = (), classes: np.ndarray = ()) -> tuple:
        model = replace(self.model, classifier=deepcopy(self.model.classifier), novelty=None)
        labels = Labels(np.array(rows, np.int64), np.array(classes, np.int64))
        return model, adapt_head(model, site, labels, self.source)

    def gain(self, site: torch.Tensor, features: torch.Tensor, labels: np.ndarray) -> float:
        return accuracy(self.adapted(site)[0], features, labels) - accuracy(self.model, features, labels)


@torch.no_grad()
def accuracy(model: pmdg.Model, features: torch.Tensor, labels: np.ndarray) -> float:
    return 100 * Score.of_arrays(model.classifier(features).numpy(), labels).balanced_accuracy


def class_shares(run: Trained, found: dict[str, list[float]]) -> None:
    for features, labels in run.targets:
        classes = np.unique(labels)
        found["Unadapted"].append(accuracy(run.model, features, labels))
        found["Gain: balanced classes"].append(run.gain(features, features, labels))
        for draw in DRAWS:
            rng = np.random.default_rng(draw)
            order, shuffled = rng.permutation(classes), rng.permutation(len(labels))
            seen, unseen = np.array_split(shuffled, 2)
            found["Gain: on the unseen half"].append(
                run.gain(features[seen], features[unseen], labels[unseen])
            )
            members = [shuffled[labels[shuffled] == label] for label in order]
            shares = np.geomspace(1, 0.1, len(classes))
            sites = {
                "skewed 10 to 1": [
                    rows[: round(len(rows) * share)] for rows, share in zip(members, shares, strict=True)
                ],
                "half of the classes absent": members[: len(members) // 2],
                "one class only": members[:1],
            }
            for title, parts in sites.items():
                rows = np.concatenate(parts)
                found[f"Gain: {title}"].append(run.gain(features[rows], features[rows], labels[rows]))
            found["Gain: 15 images"].append(run.gain(features[shuffled[:15]], features, labels))


def with_labels(run: Trained, found: dict[str, list[float]]) -> None:
    for features, labels in run.targets:
        model, adaptation = run.adapted(features)
        found["Distance from the source"].append(adaptation.distance)
        right = Score.of_arrays(run.model.classifier(features).detach().numpy(), labels).accuracy
        found["Error of the estimated accuracy"].append(100 * (adaptation.confidence_before - right))
        chosen = np.array(adaptation.worth_labelling)
        randoms = [np.random.default_rng(draw).permutation(len(labels))[: len(chosen)] for draw in DRAWS]
        for rows in randoms:
            # All three are scored on the images that neither kind of label covers.
            rest = np.setdiff1d(np.arange(len(labels)), [*chosen, *rows])
            models = {"none": model} | {
                title: run.adapted(features, own, labels[own])[0]
                for title, own in (("random", rows), ("chosen", chosen))
            }
            for title, each in models.items():
                found[f"Two labels a class, on the rest: {title}"].append(
                    accuracy(each, features[rest], labels[rest])
                )
                found[f"Two labels a class, on all: {title}"].append(accuracy(each, features, labels))


@torch.no_grad()
def unknown_classes(run: Trained, found: dict[str, list[float]]) -> None:
    for features, labels, unknown in run.targets:
        site = torch.cat([features, unknown])
        found["Gain: a third of no class"].append(run.gain(site, features, labels))
        known = run.model.novelty(site, run.model.classifier(site) / run.model.temperature).numpy()
        own, others = known[: len(labels)], known[len(labels) :]
        found["AUROC of `known`"].append(100 * auroc(others, own))
        found["Known images rejected"].append(100 * np.mean(own < 0))
        found["Unknown images rejected"].append(100 * np.mean(others < 0))


def junk(run: Trained, found: dict[str, list[float]]) -> None:
    rng = np.random.default_rng(1)
    pictures = [Image.new("RGB", (320, 240), colour) for colour in ("black", "white", "grey", "teal", "pink")]
    pictures += [rng.integers(0, 256, (side, side, 3), np.uint8) for side in (48, 100, 224, 640)]
    pictures += [rng.integers(0, most, (200, 200), np.uint8) for most in (20, 256)]
    labels = [each.label for each in run.whole.predict(pictures, abstain=True)]
    found["Blanks and noise rejected"].append(100 * labels.count(None) / len(labels))


@torch.no_grad()
def calibration(task: Task, run: Trained, found: dict[str, list[float]]) -> None:
    request = pmdg.recipes.make_request(data=task.folder / task.source, fine_tune=False)
    with planned_work(request) as work:
        choose_domains(work, None)
        fit_head(work, None)
    problem, heads = work.head
    views = [each.subset(heads.folds[each.rows] >= 0) for each in problem.domains[1:]]
    labels = torch.from_numpy(np.concatenate([problem.labels[each.rows] for each in views]))
    on_views = best_temperature(torch.cat([heads.logits(each) for each in views]), labels)
    for features, labels in run.targets:
        for title, temperature in (("the source", run.model.temperature), ("pseudo-domains", on_views)):
            score = Score.of_arrays(run.model.classifier(features).numpy(), labels, temperature)
            found[f"Calibration error, calibrated on {title}"].append(100 * score.calibration_error)


def measure(task: Task) -> dict[str, float]:
    found = defaultdict(list)
    classes = sorted(path.name for path in (task.folder / task.source).iterdir() if path.is_dir())
    run = Trained(task, classes)
    class_shares(run, found)
    for draw in DRAWS:
        kept = np.random.default_rng(draw).permutation(classes)[round(len(classes) / 3) :]
        unknown_classes(Trained(task, sorted(kept.tolist())), found)
    junk(run, found)
    with_labels(run, found)
    calibration(task, run, found)
    return {title: fmean(values) for title, values in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--source", nargs="+", default=[], help="the domains to train on")
    arguments = parser.parse_args()

    console.quiet = True
    tasks, table = find_tasks(arguments.tasks, arguments.source), defaultdict(list)
    for task in tasks:
        os.environ["PMDG_CACHE"] = str(arguments.out / task.name / "cache")
        for title, value in measure(task).items():
            table[title].append(value)
    print_table(tasks, table)


if __name__ == "__main__":
    main()
