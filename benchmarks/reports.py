"""The time that a report of 10,000 runs takes: python benchmarks/reports.py"""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, islice, product
from pathlib import Path
from tempfile import TemporaryDirectory

from processes import measure_pmdg

from pmdg.config import Config
from pmdg.jobs import PLAN_FILE
from pmdg.registry import ALGORITHMS
from pmdg.runs import Run

DOMAINS = ("a", "b", "c", "d")
CLASSES = [f"class{index}" for index in range(65)]  # As many as OfficeHome has.
STEPS = [*range(0, 5000, 300), 5000]

Place = tuple[str, str, int, int, int]
"""A run's algorithm, dataset, domain, seed and hyperparameter seed."""


def places(runs: int) -> Iterator[Place]:
    """DomainBed's sweep: four datasets, four domains, three seeds and twenty draws for each algorithm."""
    names = (f"{name}{'+' * round_}" for round_ in count() for name in ALGORITHMS.built_in)
    grid = list(product(("One", "Two", "Three", "Four"), range(4), range(3), range(20)))
    return islice(((name, *place) for name in names for place in grid), runs)


def accuracies(names: list[str] | tuple[str, ...]) -> dict[str, float]:
    return {name: random.random() for name in names}


def write_pmdg_run(folder: Path, place: Place) -> None:
    algorithm, dataset, domain, seed, draw = place
    source, targets = DOMAINS[domain : domain + 1], DOMAINS[:domain] + DOMAINS[domain + 1 :]
    config = Config(data=dataset, source=source, target=targets, algorithm=algorithm, pseudo_domains="Org+IM")
    config = replace(config, seed=seed, hparams_seed=draw, batch_size=32, hp={"lr": draw}, track_targets=True)
    splits = {"validation": source, "test": targets}
    curve = [
        {"step": step, "losses": accuracies(["loss"]), "target_holdout": accuracies(targets)}
        | {split: accuracies(names) for split, names in splits.items()}
        for step in STEPS
    ]
    result = {split: curve[-1][split] for split in splits} | {
        "format": 1,
        "selected_step": STEPS[-1],
        "per_class": {split: {name: accuracies(CLASSES) for name in own} for split, own in splits.items()},
        "data": {
            "name": dataset,
            "fingerprint": dataset,
            "domains": DOMAINS,
            "classes": CLASSES,
            "images": {},
        },
        "config": config.identity(),
    }
    plan = {
        "config": config.identity(),
        "hparams_before_search": {"batch_size": 32, "lr": 0},
        "sweep": "a.toml",
    }
    Run(folder).metrics_path.write_text("".join(json.dumps(line) + "\n" for line in curve))
    Run(folder).result_path.write_text(json.dumps(result, indent=2))
    (folder / PLAN_FILE).write_text(json.dumps(plan, indent=2))


def write_domainbed_run(folder: Path, place: Place) -> None:
    algorithm, dataset, domain, seed, draw = place
    arguments = {"algorithm": algorithm, "dataset": dataset, "test_envs": [domain], "trial_seed": seed}
    arguments |= {"hparams_seed": draw} | {f"other_argument_{index}": index for index in range(10)}
    shared = {"args": arguments, "hparams": accuracies([f"hyperparameter_{index}" for index in range(8)])}
    measures = [
        "loss",
        "epoch",
        "step_time",
        *(f"env{i}_{split}_acc" for i in range(4) for split in ("in", "out")),
    ]
    lines = (json.dumps(shared | accuracies(measures) | {"step": step}, sort_keys=True) for step in STEPS)
    (folder / "results.jsonl").write_text("\n".join(lines) + "\n")


def write_runs(folder: Path, runs: int, write: Callable[[Path, Place], None] = write_pmdg_run) -> None:
    for number, place in enumerate(places(runs)):
        (folder / str(number)).mkdir(parents=True)
        write(folder / str(number), place)


def main() -> None:
    random.seed(0)
    for maker, write in (("pmdg", write_pmdg_run), ("DomainBed", write_domainbed_run)):
        with TemporaryDirectory() as folder:
            write_runs(Path(folder), 10_000, write)
            for options in ([], ["--selection", "oracle"], ["--format", "html"]):
                seconds = measure_pmdg("report", folder, *options).seconds
                print(f"10,000 runs of {maker:<10}{' '.join(options):<20}{seconds:5.1f} s", flush=True)


if __name__ == "__main__":
    main()
