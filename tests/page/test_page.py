import numpy as np
import pytest
from page.made_up_scores import page_of, scored
from scipy.stats import binomtest

from pmdg.data import UnreadableImage
from pmdg.data.findings import Findings
from pmdg.features.suspects import held_out_suspects
from pmdg.page import Extras, PseudoDomain, Section
from pmdg.page.answer import percent
from pmdg.page.figures import Share

NINETY = scored([0] * 50 + [1] * 50, [0] * 40 + [1] * 60)
SEVENTY = scored([0] * 50 + [1] * 50, [0] * 20 + [1] * 80)


@pytest.mark.parametrize(("right", "images"), [(0, 1), (7, 10), (30, 30), (55_000, 100_000)])
def test_the_interval_is_wilsons(right, images):
    expected = binomtest(right, images).proportion_ci(method="wilson")
    assert Share(right, images).interval == pytest.approx(tuple(expected), abs=1e-4)


def test_rounding_claims_no_perfection():
    assert [percent(each) for each in (0, 1e-5, 0.5, 0.99999, 1)] == ["0%", "0.1%", "50.0%", "99.9%", "100%"]


@pytest.mark.parametrize(
    ("others", "result", "headline"),
    [
        ({}, {}, "90.0% right on images like those it learnt from. Accuracy elsewhere is unknown."),
        ({"test": {"lab/test": SEVENTY}}, {}, "80.0% right on images like those it learnt from."),
        ({"test": {"shop": SEVENTY}}, {}, "70.0% right on shop, which it never saw."),
        ({"test": {"shop": SEVENTY, "yard": NINETY}}, {}, "80.0% right on average over 2 domains, which"),
        ({"test": {"shop": SEVENTY}}, {"saw_target": "It saw shop."}, "70.0% right on shop. It saw shop."),
        ({"test": {"shop": SEVENTY}}, {"uses_target_knowledge": True}, "70.0% right on shop. The pseudo"),
        ({"whole": {"shop": SEVENTY}}, {}, "70.0% right on shop. The model"),
    ],
)
def test_the_headline_claims_only_what_was_measured(tmp_path, others, result, headline):
    assert headline in page_of(tmp_path, {"validation": {"lab": NINETY}} | others, Extras(result=result)).text


def test_a_model_without_scores_has_a_page(tmp_path):
    result = {
        "saw_target": "It has seen 40 images of shop.",
        "adaptation": {"unlabelled_images": 40, "shift": 0.123456},
        "distillation": {"teacher": {"megabytes": 372}},
    }
    section = Section("Shares", ["One.", "Two."], [("Class", "Share"), ("cat", "60%")])
    text = page_of(tmp_path, {"validation": {}}, Extras(result=result, sections=[section])).text
    assert "its accuracy is unknown. It has seen 40 images of shop." in text
    assert "Shares One. Two. Class Share cat 60% Adaptation Unlabelled images 40 Shift 0.1235" in text
    assert "Distillation Teacher · megabytes 372" in text


def test_doubts_stand_at_the_top(tmp_path):
    findings = Findings()
    findings.add("untrusted_validation", ["All are frames of one video."])
    extras = Extras(result={"near_chance": True}, findings=findings, notes=["Mind the gap."])
    top = page_of(tmp_path, {"validation": {"lab": NINETY}}, extras).text.partition("This file holds")[0]
    assert "near chance" in top
    assert "cannot be trusted. All are frames of one video. Mind the gap." in top
    guessed = page_of(tmp_path, {"whole": {"shop": scored([0, 1] * 50, [0] * 100)}})
    assert "On shop the model is not clearly better than guessing" in guessed.text


def test_figures_and_pictures_follow_the_scores(tmp_path):
    shop = scored([0, 0, 0, 0, 1, 1], [0, 1, 1, 0, 1, 0], [0.95, 0.6, 0.995, 0.95, 0.95, 0.8])
    page = page_of(tmp_path, {"whole": {"shop": shop}}, classes=("cat", "dog", "fox"))
    assert "cat 2/4 50.0% 15–85% dog 1/2 50.0% 9–91%" in page.text
    assert "cat dog cat 2 2 dog 1 1" in page.text
    assert page.pictures_opened_by("pair-1-0-1") == ["2.png", "1.png"]
    assert page.pictures_opened_by("pair-1-1-0") == ["5.png"]
    assert "taken for dog 99.5% 2.png labelled dog taken for cat 80.0% 5.png" in page.text
    assert "90 to 99% 3 95.0% 100% 99% or more 1 99.5% 0%" in page.text


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    name = '"><script src=//x>{{7*7}}\udcff'
    images = scored([0, 1], [1, 1], path=lambda row: name)
    findings = Findings()
    findings.add("note", [name])
    extras = Extras(
        title=name,
        location=name,
        result={"saw_target": name, "adaptation": {name: name}},
        suspects=held_out_suspects(*images),
        near_duplicates=[images.images],
        findings=findings,
        pseudo_domains=[PseudoDomain(name, list(images.images), name, name)],
        sections=[Section(name, [name], [[name], [name]])],
    )
    page = page_of(tmp_path, {"test": {name: images}}, extras, (name, "dog"))
    assert '"><script src=//x>{{7*7}}? in detail' in page.text
    assert "<script" not in page.html
    addresses = [each[key] for _, each in page.tags for key in ("src", "href") if key in each]
    assert all(address.startswith(("data:image/jpeg", "#")) for address in addresses)


def test_an_image_that_has_gone_leaves_a_gap(tmp_path):
    def gone(row):
        raise UnreadableImage("0.png", "it is missing")

    assert "unreadable" in page_of(tmp_path, {"whole": {"shop": scored([0, 1], [1, 1], image=gone)}}).text


@pytest.mark.parametrize("classes", [20, 1000])
def test_a_large_dataset_of_noise_makes_a_small_page(tmp_path, classes):
    random, reads = np.random.default_rng(0), []

    def noise(row):
        reads.append(row)
        return random.integers(0, 256, (160, 160, 3), np.uint8)

    domains = {
        f"site {number}": scored(*random.integers(0, classes, (2, 12_500)), random.random(12_500), noise)
        for number in range(8)
    }
    page = page_of(tmp_path, {"whole": domains}, classes=[f"class {label}" for label in range(classes)])
    assert len(page.html) < 7e6
    assert len(reads) < 600
    assert "The first 6 are shown in detail" in page.text
