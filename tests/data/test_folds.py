import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pmdg.data.splitting.folds import stratified_folds

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@quick
@given(st.lists(st.integers(1, 23), min_size=1, max_size=6), st.integers(2, 6), st.integers(0, 99))
def test_single_images_are_dealt_evenly_by_class(sizes, count, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    folds = stratified_folds(labels, np.arange(len(labels)), count, seed)
    for label in range(len(sizes)):
        assert np.ptp(np.bincount(folds[labels == label], minlength=count)) <= 1


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-5, 9)), min_size=1), st.integers(2, 6))
def test_groups_stay_whole_and_no_fold_is_needlessly_empty(images, count):
    labels, groups = np.array(images).T
    folds = stratified_folds(labels, groups, count, 0)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert set(folds) == set(range(min(count, len(set(groups)))))


def test_a_class_with_fewer_groups_than_folds_takes_one_fold_for_each():
    labels, groups = np.repeat([0, 1, 2], 10), np.r_[[0] * 10, [1] * 5, [2] * 5, 3:13]
    folds = stratified_folds(labels, groups, 5, 0)
    assert [len(set(folds[labels == label])) for label in range(3)] == [1, 2, 5]


def test_the_seed_decides():
    first, again, other = (stratified_folds(np.arange(40) % 2, np.arange(40), 5, seed) for seed in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()
