"""Class names as a prior for the head, trusted as far as the source's images bear them out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pmdg.errors import match_name
from pmdg.features.cache import FeatureCache
from pmdg.features.ridge import LinearHead
from pmdg.models.origins import explaining_download_errors
from pmdg.models.siglip import TextTower
from pmdg.progress import progress

_PROMPTS = ("{}", "a photo of a {}.", "an image of {}.", "a blurry photo of a {}.")
# For the cosine, beside a head whose margin is 1. Names that the backbone knows well lead by about 0.07, and
# so count as much as the head. Those that it hardly knows lead by far less, and count less.
_WEIGHT = 14.0
# The names' fit to their classes, over that of the best possible pairing of the same names and classes.
_FIT_WITHOUT_TRUST, _FIT_WITH_FULL_TRUST = 0.5, 0.75
_CLEAR_MAJORITY = 2 / 3
_SENTENCES_AT_ONCE = 16


@dataclass(frozen=True)
class NamePrior:
    head: LinearHead
    """To be added to the ridge head."""
    names: Tensor
    """C×D: the names' embeddings with their weight in the logits, before they are centred."""
    trust: float
    """From 0 to 1."""
    misleading: dict[int, int]
    """The classes whose name is left out, each with the class whose images that name describes."""


def in_words(name: str) -> str:
    """A folder's name as one would say it: `012.Golden_retriever` and `GoldenRetriever` have two words."""
    unnumbered = re.sub(r"^\d+[._-]+(?=[^\W\d_])", "", name)
    return " ".join(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", unnumbered).split())


def words_for(classes: Sequence[str], descriptions: Mapping[str, str]) -> list[str]:
    described = {match_name(name, classes, "class"): text for name, text in descriptions.items()}
    return [described.get(name) or in_words(name) for name in classes]


@torch.no_grad()
def embed_names(tower_name: str, names: Sequence[str], prompts: tuple[str, ...] = _PROMPTS) -> Tensor:
    """C×D, of unit length. The text tower is loaded only for names that are not in the cache."""
    cache = FeatureCache(re.sub(r"\W", "-", tower_name))
    keys = {name: repr((prompts, name)).encode() for name in names}
    vectors = {
        name: vector
        for name, vector in zip(keys, cache.read(keys.values()), strict=True)
        if vector is not None
    }
    if missing := [name for name in keys if name not in vectors]:
        with explaining_download_errors(tower_name):
            tower = TextTower(tower_name).eval()
        at_once = _SENTENCES_AT_ONCE // len(prompts)
        with progress("Reading the class names", len(missing), "names") as bar:
            for start in range(0, len(missing), at_once):
                some = missing[start : start + at_once]
                sentences = normalize(tower([prompt.format(name) for name in some for prompt in prompts]))
                means = normalize(sentences.unflatten(0, (len(some), -1)).mean(1)).numpy()
                cache.write((keys[name] for name in some), means)
                vectors |= zip(some, means, strict=True)
                bar.advance(len(some))
    return torch.from_numpy(np.stack([vectors[name] for name in names]))


def name_prior(names: Tensor, features: Tensor, labels: np.ndarray, centre: Tensor) -> NamePrior:
    """`names` is C×D, in the space of the first D of the N×F `features`. The logits are 0 at `centre`."""
    count, width = names.shape
    present, places = np.unique(labels, return_inverse=True)
    length = features[:, :width].norm(dim=1).mean()
    cosines = features[:, :width] @ names[present].T / length

    def class_means(values: Tensor) -> Tensor:
        sums = torch.zeros(len(present), values.shape[1]).index_add_(0, torch.from_numpy(places), values)
        return sums / torch.from_numpy(np.bincount(places))[:, None]

    # Some names are close to every image, and some images to every name. Neither says anything of the class.
    cosines -= class_means(cosines).mean(0)
    cosines -= cosines.mean(1, keepdim=True)
    leads = class_means(cosines).numpy()
    best_lead = leads[scipy.optimize.linear_sum_assignment(leads, maximize=True)].mean()
    fit = leads.diagonal().mean() / best_lead if best_lead > 0 else 0
    trust = float(np.interp(fit, [_FIT_WITHOUT_TRUST, _FIT_WITH_FULL_TRUST], [0, 1]))

    # A few swapped names hardly lower the fit of many, so each name is also checked on its own.
    chosen = class_means((cosines == cosines.amax(1, keepdim=True)).float()).numpy()
    misleads = (chosen.max(0) > _CLEAR_MAJORITY) & (chosen.diagonal() < 1 - _CLEAR_MAJORITY) & (trust > 0)
    misleading = dict(
        zip(present[misleads].tolist(), present[chosen.argmax(0)[misleads]].tolist(), strict=True)
    )

    used = torch.tensor([label not in misleading for label in range(count)])
    weight = torch.zeros(count, features.shape[1])
    weighted = names * (_WEIGHT * trust / length)
    weight[used, :width] = weighted[used] - weighted[used].mean(0)
    return NamePrior(LinearHead(weight, -weight @ centre), weighted, trust, misleading)
