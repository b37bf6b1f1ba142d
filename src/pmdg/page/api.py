"""Gathers what the page shows, within limits that keep the file small, and renders it."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from pmdg.data.findings import HEADINGS
from pmdg.evaluation.predictions import Scored
from pmdg.files import write_text
from pmdg.inference.predictor import Predictor
from pmdg.page.about_run import run_sections
from pmdg.page.answer import answer, percent
from pmdg.page.confusion import confusion
from pmdg.page.extras import Extras
from pmdg.page.figures import scored_domains
from pmdg.page.mistakes import confident_mistakes, suspected_labels
from pmdg.page.pictures import SMALL, data_address, picture

_DOMAINS_IN_DETAIL = 6
# These two are shared among the domains. Each explanation costs little more than a forward pass.
_PICTURES_IN_MATRICES, _EXPLAINED_MISTAKES = 480, 24
_GROUPS, _PICTURES_PER_GROUP = 8, 6


def write_page(
    path: str | os.PathLike[str],
    model: Predictor,
    splits: Mapping[str, Mapping[str, Scored]],
    extras: Extras | None = None,
) -> None:
    """Writes one HTML file that needs no network, and holds small copies of some of the images.

    Parameters
    ----------
    path
        The file to write.
    model
        A loaded or an exported model. Only a loaded one can show where it looked.
    splits
        By split, then by domain; it may be empty. `validation` is taken to be of the training images'
        domain, and `test` of others. Of any other split, the page claims neither.
    extras
        Whatever else is known of the model and its data.

    Examples
    --------
    >>> score = model.score({"shop": images})["shop"]
    >>> write_page("shop.html", model, {"whole": {"shop": Scored.of(model, images, score)}})
    """
    extras, classes, domains = extras or Extras(), model.classes, scored_domains(splits)
    detailed = domains[:_DOMAINS_IN_DETAIL]
    html = _template().render(
        extras=extras,
        classes=classes,
        answer=answer(domains, classes, extras),
        domains=domains,
        details=[
            (
                domain,
                confusion(domain, classes, _PICTURES_IN_MATRICES // len(detailed)),
                confident_mistakes(model, domain, _EXPLAINED_MISTAKES // len(detailed)),
            )
            for domain in detailed
        ],
        suspects=suspected_labels(extras.suspects, classes) if extras.suspects else [],
        groups=[
            (len(group), [picture(group, row) for row in range(min(len(group), _PICTURES_PER_GROUP))])
            for group in sorted(extras.near_duplicates, key=len, reverse=True)[:_GROUPS]
        ],
        findings={HEADINGS[kind]: items for kind, items in extras.findings.details().items()},
        sections=[*extras.sections, *run_sections(extras.result)],
    )
    # A file name that is not valid Unicode must not stop the page.
    write_text(Path(path), html.encode(errors="replace").decode())


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("pmdg.page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": percent,
        "number": "{:,}".format,
        "embedded": lambda pixels: data_address(pixels, SMALL),
    }
    return environment.get_template("page.html")
