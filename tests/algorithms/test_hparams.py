import tomllib

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from pmdg.algorithms import resolve_hparams
from pmdg.errors import PmdgError
from pmdg.registry import ALGORITHMS
from pmdg.training.swad import Swad


@given(st.integers(0, 2**32 - 1), st.sampled_from(["PACS", "DomainNet", "RotatedMNIST", "my photos"]))
def test_resolved_values_survive_toml_and_a_second_resolution(hparams_seed, dataset):
    for name in list(ALGORITHMS.built_in)[hparams_seed % 6 :: 6]:
        values = resolve_hparams(name, {}, dataset=dataset, hparams_seed=hparams_seed, selection=Swad)
        saved = tomllib.loads(tomli_w.dumps(values))
        assert resolve_hparams(name, saved, dataset="other", hparams_seed=5, selection=Swad) == values


def test_values_may_be_typed_as_text_and_names_in_any_case():
    given = {"Lambda": "2", "mlp-depth": "4", "nonlinear_classifier": "True"}
    values = resolve_hparams("dann", given, dataset="PACS")
    assert [repr(values[key]) for key in ("lambda", "mlp_depth", "nonlinear_classifier")] == [
        "2.0",
        "4",
        "True",
    ]


def test_a_given_value_leaves_the_other_draws_alone():
    drawn = resolve_hparams("SD", {}, dataset="PACS", hparams_seed=3)
    assert resolve_hparams("SD", {"lr": 1}, dataset="PACS", hparams_seed=3) == drawn | {"lr": 1}


def test_lr_reaches_the_algorithms_that_have_rates_of_their_own():
    values = resolve_hparams("DANN", {"lr": 0.01, "lr_d": 0.5}, dataset="PACS")
    assert (values["lr_g"], values["lr_d"]) == (0.01, 0.5)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("SD", {"sd_regg": 1}, "Did you mean sd_reg"),
        ("SD", {"lr": 0}, "lr must be above 0"),
        ("SD", {"lr": "nan"}, "lr must be a number"),
        ("SD", {"resnet_dropout": 1}, "below 1"),
        ("IRM", {"irm_penalty_anneal_iters": 2.5}, "whole number"),
        ("SANDMask", {"tau": 1}, "tau must be below 1"),
        ("ANDMask", {"tau": 1.01}, "tau must be at most 1"),
        ("Fish", {"meta_lr": 0}, "above 0"),
        ("Transfer", {"gda": True}, "Unknown Transfer hyperparameter 'gda'"),
        ("URM", {"urm_generator_output": "tan"}, "Did you mean tanh"),
        ("DANN", {"mlp_width": 10**9}, "at most"),
        ("json:JSONDecoder", {}, "not a subclass"),
    ],
)
def test_bad_values_are_refused(name, given, message):
    with pytest.raises(PmdgError, match=message):
        resolve_hparams(name, given, dataset="PACS")
