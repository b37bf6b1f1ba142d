import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from pmdg.inference.scores import Score, measures_by_domain


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(0, 2**16), st.integers(2, 5), st.integers(2, 40))
def test_measures_agree_with_scikit_learn(seed, classes, count):
    generator = torch.Generator().manual_seed(seed)
    logits = 20 * torch.randint(4, (count, classes), generator=generator).float()  # Ties, and saturation.
    labels = torch.randint(classes, (count,), generator=generator)
    score = Score.joined([Score.of(logits[:1], labels[:1]), Score.of(logits[1:], labels[1:])])
    predictions = logits.argmax(1)
    assert score.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, predictions))
    assert score.macro_f1 == pytest.approx(metrics.f1_score(labels, predictions, average="macro"))
    if classes == 2 == len(labels.unique()):
        assert score.auroc == pytest.approx(metrics.roc_auc_score(labels, logits[:, 1] - logits[:, 0]))
    else:
        assert score.auroc is None


def test_measures_of_a_small_example_after_the_temperature():
    probabilities = torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.9, 0.1], [0.3, 0.7]])
    score = Score.of(2 * probabilities.log(), torch.tensor([0, 0, 1, 0]), temperature=2)
    assert score.is_imbalanced and score.confidences == pytest.approx([0.9, 0.9, 0.9, 0.7])
    assert json.loads(json.dumps(measures_by_domain({"site": score}, ["ok", "bad"]))) == {
        "balanced_accuracy": {"site": pytest.approx(1 / 3)},
        "macro_f1": {"site": pytest.approx(1 / 3)},
        "auroc": {"site": pytest.approx(1 / 3)},
        "calibration_error": {"site": pytest.approx(3 / 4 * (0.9 - 2 / 3) + 1 / 4 * 0.7)},
        "confusion": {"site": {"ok": {"ok": 2, "bad": 1}, "bad": {"ok": 1}}},
    }
