"""Folds for cross-validation that keep groups whole and spread each class evenly."""

from collections.abc import Iterator

import numpy as np

from pmdg.runtime.random import stream


def stratified_folds(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The fold of each image, from 0 to `count - 1`.

    Images with the same number in `groups` share a fold. A class with fewer groups than folds is absent from
    some folds, and a class that is one group lies in one. With fewer groups than folds, some folds are empty.

    >>> folds = stratified_folds(np.array([0, 0, 1, 1]), np.arange(4), count=2, seed=0)
    >>> sorted(folds[:2].tolist()), sorted(folds[2:].tolist())
    ([0, 1], [0, 1])
    """
    _, labels, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    _, groups, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = stream(seed, "folds").permutation(len(group_sizes))
    # Large groups go first, so that small ones can even out the folds.
    order = order[np.argsort(-group_sizes[order], kind="stable")]

    filled, fold_sizes = np.zeros((count, len(class_sizes))), np.zeros(count, np.int64)
    fold_of_group = np.zeros(len(group_sizes), np.int64)
    for group, classes, counts in classes_by_group(labels, groups, order):
        shares = counts / class_sizes[classes]
        # The fold with the least of this group's classes, and among equals the smallest.
        fold = np.lexsort((fold_sizes, (filled[:, classes] / class_sizes[classes]) @ shares))[0]
        filled[fold, classes] += counts
        fold_sizes[fold] += group_sizes[group]
        fold_of_group[group] = fold
    return fold_of_group[groups]


def classes_by_group(
    labels: np.ndarray, groups: np.ndarray, order: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each group in `order`, its classes, and how many images it has of each. Groups are numbered from 0."""
    class_count = labels.max(initial=0) + 1
    pairs, counts = np.unique(groups * class_count + labels, return_counts=True)
    pair_groups, classes = np.divmod(pairs, class_count)
    starts = np.searchsorted(pair_groups, np.arange(groups.max(initial=0) + 2)).tolist()
    for group in order.tolist():
        rows = slice(starts[group], starts[group + 1])
        yield group, classes[rows], counts[rows]
