"""Finds the files that a listing's paths and ids stand for."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from pmdg.data.folders.names import Part, is_mask_folder, part_in, words
from pmdg.data.folders.scan import Folder, has_image_suffix, is_text, walk_with_progress
from pmdg.data.tables.rows import Row
from pmdg.errors import PmdgError

_join = os.path.join
_SAMPLE_ROWS = 200
# A listing in a folder with such a name describes the images beside that folder.
_LISTING_FOLDER_WORDS = {
    "splits",
    "split",
    "list",
    "lists",
    "annotations",
    "labels",
    "meta",
    "metadata",
    "csv",
}
# What Label Studio puts before the name of an uploaded or a local file.
_LABEL_STUDIO_PREFIX = re.compile(r"^.*/upload/\d+/(?:[0-9a-f]{8}-)?|^.*\?d=")
_LEADING_ZEROS = re.compile(r"(?<![^/])0+(?=\d+$)")


def path_key(path: str) -> str:
    return path.replace("\\", "/").removeprefix("./")


class ImageFinder:
    """One rule serves a whole listing, so that a missing file is never replaced by a namesake elsewhere."""

    def __init__(self, root: Path, folders: list[Folder] | None = None) -> None:
        """`folders` is a walk of `root`. Where it is given, nothing outside `root` is searched."""
        self._root, self._given_folders = root, folders

    def locate(self, rows: list[Row], listing: str) -> list[Row]:
        """The rows with paths from the root. `listing` is their file's path from there.

        A path that leads nowhere is kept, and later reported as unreadable.
        """
        sample = [row.image for row in rows[:: len(rows) // _SAMPLE_ROWS + 1]]
        own_folder = listing[: listing.rfind("/") + 1]
        prefixes = [own_folder, *self._other_prefixes(sample)]
        hits = [sum(self.exists(_join(prefix, path)) for path in sample) for prefix in prefixes]
        if not any(hits):
            if found := self._search(rows, sample, listing):
                return found
            prefixes.append(str(Path.cwd()))
            hits.append(sum(map(os.path.isfile, sample)))
        prefix = prefixes[_first_good(hits)]
        return [row._replace(image=path_key(_join(prefix, row.image))) for row in rows] if prefix else rows

    def exists(self, key: str) -> bool:
        return os.path.isfile(_join(self._root, key))  # noqa: PTH113 (Path.is_file raises on long names)

    def _other_prefixes(self, sample: list[str]) -> list[str]:
        """`pmdg predict` writes paths from the folder that it ran in, which is often above the listing."""
        if self._given_folders is not None:
            return ["", "../"] if all("/" in path for path in sample) else [""]
        has_folders = all("/" in path for path in sample)
        return [str(folder) for folder in (*self._root.parents, Path.cwd())] if has_folders else []

    def _search(self, rows: list[Row], sample: list[str], listing: str) -> list[Row] | None:
        spellings = list(_spellings(max((path.count("/") for path in sample), default=0)))
        hits = [sum(spell(path) in self._files_by_ending for path in sample) for spell in spellings]
        if not any(hits):
            return None
        spell = spellings[_first_good(hits)]
        has_splits = any(row.annotation.part for row in rows)
        parts = [row.annotation.part if has_splits else part_in(listing) for row in rows]
        candidates = [self._candidates(spell(row.image), row) for row in rows]

        # Splits often reuse ids. Where a split has a folder, its rows are not looked up in the others'.
        in_own_folder = Counter(
            part for part, keys in zip(parts, candidates, strict=True) if part in map(_part_of_file, keys)
        )
        rows_in_part = Counter(parts)
        located = []
        for row, part, keys in zip(rows, parts, candidates, strict=True):
            if part is not None and 2 * in_own_folder[part] > rows_in_part[part]:
                keys = [key for key in keys if _part_of_file(key) in (part, None)]
            located.append(row._replace(image=self._choose(keys, row.image, part, listing)))
        return located

    def _candidates(self, ending: str, row: Row) -> list[str]:
        domain, label = row.annotation[:2]
        endings = (f"{domain}/{label}/{ending}", f"{label}/{ending}", f"{domain}/{ending}", ending)
        return next(filter(None, map(self._files_by_ending.get, endings)), [])

    def _choose(self, keys: list[str], image: str, part: Part | None, listing: str) -> str:
        own_folder = listing[: listing.rfind("/") + 1]
        preferences: list[Callable[[str], bool]] = [
            lambda key: key.startswith(own_folder),
            lambda key: not any(map(is_mask_folder, key.split("/")[:-1])),
            lambda key: _part_of_file(key) == (part or Part.TRAIN),
            lambda key: _part_of_file(key) != Part.TEST,
            lambda key: f"/{image}." in f"/{key}.",
        ]
        for is_preferred in preferences:
            if len(keys) > 1:
                keys = list(filter(is_preferred, keys)) or keys
        if len(keys) > 1:
            raise PmdgError(
                f"In {self._root / listing}, {image} could be {keys[0]} or {keys[1]}. "
                "Write the whole paths in the listing, or move one of the folders away."
            )
        return keys[0] if keys else image

    @cached_property
    def _files_by_ending(self) -> dict[str, list[str]]:
        """`a/007.png` is under `a/007.png` and `007.png`, and under both without suffix or leading zeros."""
        prefix, folders = "", self._given_folders or walk_with_progress(self._root)
        has_images = any(folder.images for folder in folders)
        if not (
            has_images or self._given_folders or _LISTING_FOLDER_WORDS.isdisjoint(words(self._root.name))
        ):
            prefix, folders, has_images = "../", walk_with_progress(self._root.parent), True
        files = defaultdict(list)
        for folder in folders:
            # Without images, ids lead to files such as DICOM, so that the error names the real cause.
            own = folder.images if has_images else [file for file in folder.other_files if not is_text(file)]
            for key in folder.keys(own):
                stem, file = os.path.splitext(key)[0], prefix + key  # noqa: PTH122
                for form in {key, stem, _LEADING_ZEROS.sub("", stem)}:
                    for dropped in range(len(folder.parts) + 1):
                        files[form.split("/", dropped)[-1]].append(file)
        return dict(files)


def _spellings(depth: int) -> Iterator[Callable[[str], str]]:
    """Ways to turn a cell into the ending of a file's path, the most faithful first."""

    def without_suffix(path: str) -> str:
        # pandas writes the id 7 as 7.0 once its column has a gap.
        return path.rpartition(".")[0] if has_image_suffix(path) or path.endswith((".dcm", ".0")) else path

    yield lambda path: path
    yield lambda path: _LABEL_STUDIO_PREFIX.sub("", unquote(path))
    yield without_suffix
    # Paths from another machine lose their first folders.
    for dropped in range(1, depth + 1):
        yield lambda path, dropped=dropped: path.split("/", dropped)[-1]  # type: ignore[misc]


def _first_good(hits: list[int]) -> int:
    """The first rule that finds more than half as many files as the best one."""
    return next((place for place, count in enumerate(hits) if 2 * count > max(hits)), 0)


def _part_of_file(key: str) -> Part | None:
    return part_in(key.rpartition("/")[0])
