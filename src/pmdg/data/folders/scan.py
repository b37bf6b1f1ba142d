"""Walks folders in a fixed order, past hidden and system files."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pmdg.data.decoding.images import looks_like_image
from pmdg.errors import PmdgError
from pmdg.progress import progress

_IMAGE_SUFFIXES = frozenset(
    "jpg jpeg jpe jfif png gif bmp tif tiff webp avif heic heif hif ppm pgm pbm pnm jp2".split()  # noqa: SIM905
)
_TEXT_SUFFIXES = frozenset("txt csv tsv json jsonl xml xmp md yaml yml".split())  # noqa: SIM905
# The thumbnail in a camera's raw file would pass for a TIFF.
_RAW_SUFFIXES = frozenset("arw cr2 dng nef orf pef rw2 srw".split())  # noqa: SIM905
_SYSTEM_NAMES = frozenset(
    {
        "#recycle",
        "#snapshot",
        "$recycle.bin",
        "@eadir",
        "@recycle",
        "__macosx",
        "__pycache__",
        "desktop.ini",
        "ehthumbs.db",
        "icon\r",
        "lost+found",
        "system volume information",
        "thumbs.db",
    }
)


class Folder(NamedTuple):
    parts: tuple[str, ...]
    """The way down from the root of the walk."""
    images: list[str]
    other_files: list[str]
    subfolders: list[str]

    def keys(self, files: list[str]) -> list[str]:
        """The paths of some of its files, from the root of the walk."""
        prefix = "".join(f"{step}/" for step in self.parts)
        return [prefix + file for file in files]


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


def walk(root: Path, on_file: Callable[[], None] = lambda: None) -> Iterator[Folder]:
    """Every folder, parents first and sorted. Links are followed, unless they lead back up."""

    def descend(parts: tuple[str, ...], above: tuple[Path, ...]) -> Iterator[Folder]:
        path = root.joinpath(*parts)
        real = path.resolve()
        if not any(ancestor.is_relative_to(real) for ancestor in above):
            folder = _read_folder(path, parts, on_file)
            yield folder
            for name in folder.subfolders:
                yield from descend((*parts, name), (*above, real))

    return descend((), ())


def walk_with_progress(root: Path) -> list[Folder]:
    with progress("Listing", unit="files") as bar:
        return list(walk(root, on_file=bar.advance))


def _read_folder(path: Path, parts: tuple[str, ...], on_file: Callable[[], None]) -> Folder:
    folder = Folder(parts, [], [], [])
    with os.scandir(path) as entries:
        for entry in entries:
            if is_hidden(entry.name) or _has_hidden_attribute(entry):
                continue
            # A link to nothing or to itself counts as a file, so that reading it fails and names it.
            is_broken_link = entry.is_symlink() and not os.path.exists(entry)  # noqa: PTH110
            if not is_broken_link and entry.is_dir():
                folder.subfolders.append(entry.name)
            elif is_broken_link or entry.is_file():
                (folder.images if _is_image(entry) else folder.other_files).append(entry.name)
                on_file()
    for names in (folder.images, folder.other_files, folder.subfolders):
        names.sort()
    return folder


def _has_hidden_attribute(entry: os.DirEntry[str]) -> bool:
    if sys.platform == "win32":
        return bool(entry.stat(follow_symlinks=False).st_file_attributes & stat.FILE_ATTRIBUTE_HIDDEN)
    return False


def _is_image(entry: os.DirEntry[str]) -> bool:
    if has_image_suffix(entry.name):
        return True
    return (
        not is_text(entry.name) and _suffix(entry.name) not in _RAW_SUFFIXES and looks_like_image(Path(entry))
    )


def has_image_suffix(name: str) -> bool:
    return _suffix(name) in _IMAGE_SUFFIXES


def is_text(name: str) -> bool:
    return _suffix(name) in _TEXT_SUFFIXES


def _suffix(name: str) -> str:
    return name.rpartition(".")[2].lower()


def find_images(
    paths: Iterable[str | os.PathLike[str]], on_skipped: Callable[[Path], None] | None = None
) -> Iterator[Path]:
    """The given files, and the images anywhere below the given folders.

    Parameters
    ----------
    paths
        Files and folders.
    on_skipped
        Called with each file in the folders that is in no supported image format, such as DICOM.
        Hidden files, and text files such as listings and sidecars, are passed over without a call.

    Examples
    --------
    >>> images = list(find_images(["photos"], on_skipped=print))
    """
    given = [Path(path).expanduser() for path in paths]
    for path in given:
        if not path.exists():
            raise PmdgError(f"No such file or folder: {path}")
    for path in given:
        if not path.is_dir():
            yield path
            continue
        for folder in walk(path):
            for name in folder.other_files:
                if on_skipped and not is_text(name):
                    on_skipped(path.joinpath(*folder.parts, name))
            yield from (path.joinpath(*folder.parts, name) for name in folder.images)
