"""`download_styles` against a mock of the museum's API."""

import io
import json

import pytest
from http_server import Resource, serve
from PIL import Image

from pmdg.errors import PmdgError
from pmdg.transforms.networks import styles


def jpeg(level):
    file = io.BytesIO()
    Image.new("RGB", (40, 30), (level, 0, 0)).save(file, "JPEG")
    return file.getvalue()


@pytest.fixture
def museum(tmp_path, monkeypatch):
    """Works 0 to 11 are CC0 and have a picture. Work 12 is in copyright, and 13 has no picture."""
    with serve({f"/{number}.jpg": jpeg(number) for number in range(13)}) as server:
        works = [
            {
                "id": number,
                "title": f"Work {number}",
                "share_license_status": "Copyrighted" if number == 12 else "CC0",
                "images": {"web": {"url": server.url(f"/{number}.jpg")}} if number < 13 else {},
            }
            for number in range(14)
        ]

        def search(query):
            page = works[int(query["skip"]) :][: int(query["limit"])]
            return json.dumps({"info": {"total": len(works)}, "data": page}).encode()

        server.resources["/api/artworks/"] = search
        monkeypatch.setenv("PMDG_CACHE", str(tmp_path))
        monkeypatch.setattr(styles, "_API", server.url("/api/artworks/"))
        monkeypatch.setattr(styles, "_PAGE_SIZE", 5)
        yield server


def numbers(folder):
    return sorted(int(path.stem) for path in folder.glob("*.jpg"))


def test_gets_the_free_paintings_of_every_page_once(museum):
    museum.resources["/3.jpg"] = Resource(status=404)
    museum.resources["/4.jpg"] = b"no picture"
    folder = styles.download_styles()
    assert numbers(folder) == [0, 1, 2, *range(5, 12)]
    assert json.loads((folder / "sources.json").read_text())["5.jpg"]["title"] == "Work 5"
    assert museum.requests[0].query.items() >= {"type": "Painting", "cc0": "1", "has_image": "1"}.items()

    museum.requests.clear()
    assert styles.download_styles() == folder
    assert museum.requests == []


def test_a_lost_connection_leaves_no_set_and_the_next_call_resumes(museum, monkeypatch):
    monkeypatch.setattr(styles, "_PAINTINGS", 8)
    allowed, busy = [jpeg(0)] * 3, Resource(status=503, headers={"Retry-After": "0"})
    for number in range(12):
        museum.resources[f"/{number}.jpg"] = lambda query: allowed.pop() if allowed else busy
    with pytest.raises(PmdgError, match="paintings of your own"):
        styles.download_styles()
    assert not styles.styles_folder().exists()

    allowed += [jpeg(0)] * 12
    museum.requests.clear()
    assert len(numbers(styles.download_styles())) == 8
    assert len(museum.requests) == 5


@pytest.mark.parametrize("answer", [b"<html>Maintenance</html>", b'{"error": 1}', b"[]", b'{"data": [1'])
def test_an_answer_that_is_no_listing_is_explained(museum, answer):
    museum.resources["/api/artworks/"] = answer
    with pytest.raises(PmdgError, match=r"web page|not a list of artworks"):
        styles.download_styles()
