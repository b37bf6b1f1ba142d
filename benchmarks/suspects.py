"""How many swapped labels suspects.csv finds, against cleanlab on the same features.

    pip install cleanlab
    python benchmarks/suspects.py TASKS

In each task's source, 5% of the labels are changed to another class at random. The figure is the share of
them among as many likeliest suspects. The features are those of the default recipe, and are computed once.
So are the choice of pseudo-domains and the groups of near-duplicates, which see the true labels.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from cleanlab.rank import get_label_quality_scores
from shift_tasks import Task, find_tasks, print_table
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from pmdg.data import ImageSet
from pmdg.features.head import HeadProblem
from pmdg.features.suspects import cross_validated_suspects
from pmdg.recipes import make_request
from pmdg.runs import Run
from pmdg.training.api import planned_work
from pmdg.training.stages.choosing import choose_domains
from pmdg.training.stages.fitting import fit_head

SWAPPED_SHARE = 0.05
# cleanlab ranks any classifier's cross-validated probabilities. These two are its own defaults.
CLASSIFIERS = {
    "cleanlab, logistic regression": LogisticRegression(max_iter=1000),
    "cleanlab, 10 neighbours": KNeighborsClassifier(10, metric="cosine"),
}


def features_of(task: Task) -> tuple[HeadProblem, ImageSet]:
    with planned_work(make_request(None), task.folder / task.source) as work, TemporaryDirectory() as folder:
        for stage in (choose_domains, fit_head):
            stage(work, Run(Path(folder)))
        return work.head.problem, work.pool


def shares_found(problem: HeadProblem, pool: ImageSet, seed: int) -> dict[str, float]:
    random, labels = np.random.default_rng(seed), pool.labels.copy()
    swapped = random.choice(len(labels), round(SWAPPED_SHARE * len(labels)), replace=False)
    labels[swapped] += random.integers(1, problem.num_classes, len(swapped))
    labels %= problem.num_classes

    suspects = cross_validated_suspects(replace(problem, labels=labels), replace(pool, labels=labels), seed)
    rankings = {"pmdg": suspects.images.indices}
    for title, classifier in CLASSIFIERS.items():
        features = problem.domains[0].features.numpy()
        probabilities = cross_val_predict(classifier, features, labels, method="predict_proba")
        rankings[title] = np.argsort(get_label_quality_scores(labels, probabilities), kind="stable")
    return {title: np.isin(swapped, rows[: len(swapped)]).mean() for title, rows in rankings.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path, help="a folder of TASK/DOMAIN/CLASS/image")
    parser.add_argument("--sources", nargs="*", default=())
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()

    tasks, rows = find_tasks(options.tasks, options.sources), defaultdict(list)
    for task in tasks:
        problem, pool = features_of(task)
        trials = [shares_found(problem, pool, seed) for seed in range(options.seeds)]
        for title in trials[0]:
            rows[title].append(100 * fmean(trial[title] for trial in trials))
    print_table(tasks, rows)


if __name__ == "__main__":
    main()
