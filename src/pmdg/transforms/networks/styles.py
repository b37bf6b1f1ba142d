"""Public-domain paintings for style transfer, from the Cleveland Museum of Art's Open Access API."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from filelock import FileLock

from pmdg.data import read_image
from pmdg.downloads import download
from pmdg.errors import PmdgError
from pmdg.files import PARTIAL_SUFFIX, cache_folder, write_text
from pmdg.progress import progress, say

_API = "https://openaccess-api.clevelandart.org/api/artworks/"
_PAINTINGS = 500
_PAGE_SIZE = 1000
_FAILURES_IN_A_ROW = 5


@dataclass(frozen=True)
class _Painting:
    id: int
    title: str
    url: str


def styles_folder() -> Path:
    """Where the museum's paintings go. It exists only once all are downloaded."""
    return cache_folder("styles") / "cleveland"


def download_styles() -> Path:
    """The folder of paintings, which is filled on first use. An interrupted download resumes."""
    folder = styles_folder()
    if folder.is_dir():
        return folder
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if not folder.is_dir():
            say(f"Getting {_PAINTINGS} paintings from the Cleveland Museum of Art, which gives them as CC0.")
            try:
                _fill(folder.with_name(f".{folder.name}{PARTIAL_SUFFIX}")).rename(folder)
            except PmdgError as error:
                raise PmdgError(
                    f"{error}\nOr use paintings of your own: put them in {folder}, "
                    "or name their folder with --transforms.ST.styles."
                ) from error
    return folder


def _fill(folder: Path) -> Path:
    pages = folder / ".listing"
    # The museum's listing is not in random order. Ranking them by a hash gives a spread of periods and
    # regions, and hardly changes the choice when the collection grows.
    candidates = sorted(_list(pages), key=lambda painting: hashlib.sha256(b"%d" % painting.id).digest())
    sources: dict[str, dict[str, str]] = {}
    failures = 0
    with progress("Paintings", min(_PAINTINGS, len(candidates))) as bar:
        for painting in candidates:
            if len(sources) == _PAINTINGS:
                break
            try:
                file = download([painting.url], folder / f"{painting.id}.jpg", check=_check_picture)
            except PmdgError:
                failures += 1  # One dead link is skipped. Several in a row mean a lost connection.
                if failures == _FAILURES_IN_A_ROW:
                    raise
                continue
            failures = 0
            sources[file.name] = {"title": painting.title, "url": painting.url}
            bar.advance()
    shutil.rmtree(pages)
    if not sources:
        raise PmdgError(f"{_API} offers no CC0 painting that can be downloaded.")
    write_text(folder / "sources.json", json.dumps(sources, indent=1))
    return folder


def _list(pages: Path) -> set[_Painting]:
    paintings: set[_Painting] = set()
    filters = {"type": "Painting", "cc0": 1, "has_image": 1, "fields": "id,title,share_license_status,images"}
    for skip in count(0, _PAGE_SIZE):
        url = f"{_API}?{urlencode({**filters, 'skip': skip, 'limit': _PAGE_SIZE})}"
        found, total = _read_page(download([url], pages / f"{skip}.json", check=_read_page))
        paintings.update(found)
        if skip + _PAGE_SIZE >= total:
            break
    return paintings


def _read_page(file: Path) -> tuple[list[_Painting], int]:
    """The page's usable paintings, and the number of works on all pages."""
    try:
        page = json.loads(file.read_bytes())
        paintings = [
            _Painting(int(work["id"]), str(work.get("title")), web["url"])
            for work in page["data"]
            if work["share_license_status"] == "CC0"
            and (web := (work.get("images") or {}).get("web"))
            and urlsplit(web.get("url") or "").scheme in ("http", "https")
        ]
        return paintings, int(page["info"]["total"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise PmdgError("it is not a list of artworks") from error


def _check_picture(file: Path) -> None:
    read_image(file, short_side=32)
