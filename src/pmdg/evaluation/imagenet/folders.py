"""Finds the ImageNet sets below a folder, and reads what their class folders stand for."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pmdg.data.folders.scan import find_images, is_hidden
from pmdg.errors import PmdgError
from pmdg.evaluation.imagenet.sets import IN, IN_C, IN_SKETCH, SEVERITIES, VARIANTS, Variant, wordnet_ids

_SEARCH_DEPTH = 3
_WORDNET_ID = re.compile(r"n\d{8}")
_SEVERITY = re.compile(r"\d+(\.\d+)?")
# Folders that archives and tools put between a set's own folder and its classes or corruptions.
_WRAPPERS = re.compile("val|validation|images|data|clsloc|sketch|matchedfrequency|noise|blur|weather|digital")
# What the official archives unpack to. Other datasets use these names too.
_BARE_NAMES = {"val": IN, "validation": IN, "sketch": IN_SKETCH}


@dataclass(frozen=True)
class SuitePart:
    variant: Variant
    folder: Path
    classes: dict[str, str]
    """From the name of each class folder to its WordNet id."""
    corruption: str | None = None

    @property
    def name(self) -> str:
        return f"{self.corruption}/{self.folder.name}" if self.corruption else self.variant.name


@dataclass
class FoundSet:
    variant: Variant
    folders: list[Path] = field(default_factory=list)
    """Every folder that bears the set's name, whether or not it holds a cell."""
    cells: list[SuitePart] = field(default_factory=list)


def find_sets(root: Path) -> list[FoundSet]:
    """One entry for each variant, in the table's order. Bad labels are refused before anything is scored."""
    if not root.is_dir():
        raise PmdgError(f"{root} is not a folder.")
    sets = {variant: FoundSet(variant) for variant in VARIANTS}
    for variant, folder in _named_folders(root):
        sets[variant].folders.append(folder)
        sets[variant].cells += _cells(variant, folder)
    for found in sets.values():
        found.cells = _one_of_each(found.cells)
    return list(sets.values())


def _spelling(folder: Path) -> str:
    return re.sub("[^a-z0-9]", "", folder.name.lower().replace("\N{COMBINING MACRON}", "bar"))


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if not is_hidden(entry.name) and entry.is_dir())


def _variant_named(folder: Path) -> Variant | None:
    return next((each for each in VARIANTS if re.fullmatch(each.folder_pattern, _spelling(folder))), None)


def _named_folders(root: Path) -> Iterator[tuple[Variant, Path]]:
    own = root.resolve()  # The root may itself be a set's folder, or the `val` in one.
    if variant := _variant_named(own.parent if _spelling(own) == "val" else own):
        yield variant, root
    for folder in _below(root, _SEARCH_DEPTH):
        variant = _variant_named(folder) or _variant_by_bare_name(folder, root)
        if variant:
            yield variant, folder


def _variant_by_bare_name(folder: Path, root: Path) -> Variant | None:
    variant = _BARE_NAMES.get(_spelling(folder))
    # Under a name such as imagenet-100 or tiny-imagenet, `val` is some other set's.
    owner = _variant_named(folder.parent.resolve())
    if variant and (owner is IN or (owner is None and folder.parent == root)):
        return variant if any(_WORDNET_ID.fullmatch(_spelling(sub)) for sub in _subfolders(folder)) else None
    return None


def _below(folder: Path, depth: int) -> Iterator[Path]:
    """Skips class folders, which hold nearly all the files, and others' folders that may not be read."""
    for subfolder in _subfolders(folder):
        if not _is_class(subfolder) and os.access(subfolder, os.R_OK | os.X_OK):
            yield subfolder
            if depth > 1:
                yield from _below(subfolder, depth - 1)


def _is_class(folder: Path) -> bool:
    return bool(_WORDNET_ID.fullmatch(folder.name.lower()) or re.fullmatch("1000|0*[0-9]{1,3}", folder.name))


def _cells(variant: Variant, folder: Path, depth: int = _SEARCH_DEPTH) -> Iterator[SuitePart]:
    subfolders = _subfolders(folder)
    if not variant.corruptions and any(map(_is_class, subfolders)):
        yield SuitePart(variant, folder, _label_classes(variant, subfolders))
        return
    corruptions = {name.replace("_", ""): name for name in variant.corruptions}
    for subfolder in subfolders:
        name = _spelling(subfolder)
        if name in corruptions:
            yield from _severities(variant, subfolder, corruptions[name])
        elif depth and _WRAPPERS.fullmatch(name) and (name != "sketch" or variant is IN_SKETCH):
            yield from _cells(variant, subfolder, depth - 1)


def _severities(variant: Variant, folder: Path, corruption: str) -> Iterator[SuitePart]:
    # IN-C-bar names a severity by its parameter, such as 2.35.
    levels = [level for level in _subfolders(folder) if _SEVERITY.fullmatch(level.name)]
    for level in sorted(levels, key=lambda level: float(level.name)):
        if variant is not IN_C or float(level.name) in range(1, SEVERITIES + 1):
            yield SuitePart(variant, level, _label_classes(variant, _subfolders(level)), corruption)


def _label_classes(variant: Variant, folders: list[Path]) -> dict[str, str]:
    folders = [folder for folder in folders if _is_class(folder) or any(find_images([folder]))]
    if folders and all(folder.name.isdecimal() for folder in folders):
        ids = _ids_of_numbers(variant, folders)
    else:
        ids = [folder.name.lower() for folder in folders]
    known = set(variant.classes)
    for folder, wordnet_id in zip(folders, ids, strict=True):
        if wordnet_id not in known:
            raise PmdgError(
                f"{folder} is not one of the {len(known):,} classes of {variant.name}. Class folders must "
                f"all be WordNet ids such as {variant.classes[0]}, or all be class indices from 0."
            )
    return {folder.name: wordnet_id for folder, wordnet_id in zip(folders, ids, strict=True)}


def _ids_of_numbers(variant: Variant, folders: list[Path]) -> list[str]:
    """A number counts ImageNet's 1,000 classes or, in some copies of IN-R and IN-A, the set's own 200."""
    numbers, known = [int(folder.name) for folder in folders], set(variant.classes)
    readings = {
        tuple(classes[number] for number in numbers)
        for classes in (wordnet_ids(), variant.classes)
        if max(numbers) < len(classes)
    }
    readings = {ids for ids in readings if known.issuperset(ids)}
    if len(readings) > 1:
        raise PmdgError(
            f"The numbers in {folders[0].parent} could count ImageNet's 1,000 classes or the {len(known)} of "
            f"{variant.name}. Name the class folders by their WordNet ids."
        )
    if not readings:
        raise PmdgError(
            f"The folders {min(numbers)} to {max(numbers)} in {folders[0].parent} are not indices, "
            f"from 0, of the classes of {variant.name}."
        )
    return list(readings.pop())


def _one_of_each(cells: list[SuitePart]) -> list[SuitePart]:
    by_name: dict[str, SuitePart] = {}
    for cell in cells:
        first = by_name.setdefault(cell.name, cell)
        if not first.folder.samefile(cell.folder):
            raise PmdgError(
                f"Both {first.folder} and {cell.folder} look like {cell.variant.name}. "
                "Give a folder that holds only one of them; links to the sets will do."
            )
    return list(by_name.values())
