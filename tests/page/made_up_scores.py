"""Scores that a test dictates, and a reader for the page that shows them."""

from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np

from pmdg.data import ImageSet
from pmdg.evaluation.predictions import Scored
from pmdg.inference.scores import Score
from pmdg.page import write_page


def grey(row):
    return np.full((8, 8, 3), row * 10 % 256, np.uint8)


def scored(labels, predictions, confidences=None, image=grey, path="{}.png".format):
    labels = np.asarray(labels)
    confidences = np.full(len(labels), 0.8) if confidences is None else np.asarray(confidences)
    score = Score(labels, np.asarray(predictions), 0.0, confidences=confidences)
    return Scored(ImageSet("made up", labels, np.arange(len(labels)), image, path), score)


def page_of(folder, splits, extras=None, classes=("cat", "dog")):
    """For a model that, like an exported one, has no torch classifier."""
    write_page(folder / "page.html", SimpleNamespace(classes=classes), splits, extras)
    return Page(folder / "page.html")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.html = path.read_text(encoding="utf-8")
        self.tags, self._pieces = [], []
        self.feed(self.html)
        self.text = " ".join(" ".join(self._pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag != "style":
            self._pieces.append(data)

    def pictures_opened_by(self, target):
        assert ("button", {"popovertarget": target}) in self.tags
        start = self.tags.index(("div", {"popover": None, "id": target}))
        first = next(place for place in range(start, len(self.tags)) if self.tags[place][0] == "img")
        end = next(place for place in range(first, len(self.tags)) if self.tags[place][0] != "img")
        return [attributes["title"] for _, attributes in self.tags[first:end]]
