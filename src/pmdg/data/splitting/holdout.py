"""Draws the held-out share of a list of images."""

import numpy as np

from pmdg.data.splitting.folds import classes_by_group
from pmdg.runtime.random import seed_hash, stream


def domainbed_split(count: int, seed: int, position: int, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """The kept and the held-out indices of the domain at `position`."""
    order = np.arange(count)
    np.random.RandomState(seed_hash(seed, position)).shuffle(order)
    held_out = int(count * fraction)
    return order[held_out:], order[:held_out]


def stratified_holdout(labels: np.ndarray, groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Whether each image is held out: whole groups, and about `fraction` of every class.

    Every class keeps an image to train on. It gets one to validate on too, if any group can be spared.
    """
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    _, groups, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    wanted, held = np.maximum(np.round(sizes * fraction), 1), np.zeros_like(sizes)
    is_held = np.zeros(len(group_sizes), bool)

    order = stream(seed, "holdout").permutation(len(group_sizes))
    for group, classes, counts in classes_by_group(labels, groups, order):
        before, after = held[classes], held[classes] + counts
        gain = (np.abs(before - wanted[classes]) - np.abs(after - wanted[classes])) / wanted[classes]
        if gain.sum() > 0 and (after < sizes[classes]).all():
            is_held[group], held[classes] = True, after

    # A class whose groups are all too large gives up its smallest.
    smallest_first = order[np.argsort(group_sizes[order], kind="stable")]
    is_needed = np.isin(smallest_first, groups[held[labels] == 0])
    for group, classes, counts in classes_by_group(labels, groups, smallest_first[is_needed]):
        if (held[classes] == 0).any() and (held[classes] + counts < sizes[classes]).all():
            is_held[group], held[classes] = True, held[classes] + counts
    return is_held[groups]


def stratified_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """A random order that begins with one image of each class, and then keeps the classes' shares."""
    shuffled = stream(seed, "order").permutation(len(labels))
    return shuffled[np.argsort(place_in_class(labels[shuffled]), kind="stable")]


def place_in_class(labels: np.ndarray) -> np.ndarray:
    """The share of its class that comes before each image, from 0 to below 1."""
    order = np.argsort(labels, kind="stable")
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    places = np.empty(len(labels))
    places[order] = (np.arange(len(labels)) - starts.repeat(sizes)) / sizes.repeat(sizes)
    return places
