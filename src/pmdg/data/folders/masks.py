"""Finds the segmentation masks that many datasets keep beside their images."""

import re
from pathlib import Path

from pmdg.data.findings import Findings
from pmdg.data.folders.names import has_image_folder, is_mask_folder, words
from pmdg.data.folders.scan import Folder

_MASK_FILE = re.compile(r"(.+)[ _.-](?:mask|seg|segmentation|gt)(?:[ _-]?\d+)?\.\w+", re.IGNORECASE)


def without_masks(root: Path, folders: list[Folder], findings: Findings) -> list[Folder]:
    """Leaves out `masks/` beside `images/`, and `a_mask.png` beside `a.png`."""
    by_place = {folder.parts: folder for folder in folders}
    mask_places: set[tuple[str, ...]] = set()
    kept, masks = [], []
    for folder in folders:
        if folder.parts in mask_places or folder.parts[:-1] in mask_places:
            mask_places.add(folder.parts)
            masks += folder.keys(folder.images)
            continue
        for name in filter(is_mask_folder, folder.subfolders):
            if _holds_masks(folder, name, by_place):
                mask_places.add((*folder.parts, name))
        stems = set(map(_stem, folder.images))
        beside = {
            file for file in folder.images if (match := _MASK_FILE.fullmatch(file)) and match[1] in stems
        }
        masks += folder.keys(sorted(beside))
        kept.append(folder._replace(images=[file for file in folder.images if file not in beside]))
    if masks:
        findings.add(
            "note", [f"Left out as segmentation masks: {len(masks):,} files, such as {root / masks[0]}."]
        )
    return kept


def _holds_masks(parent: Folder, name: str, by_place: dict[tuple[str, ...], Folder]) -> bool:
    """The name is not enough, since `mask` and `face_mask` are also classes."""
    if has_image_folder(parent.subfolders):
        return True
    places = [parent.parts]
    if words(name)[-1] != "mask":
        others = [other for other in parent.subfolders if not is_mask_folder(other)]
        is_one_class = len(others) == 1 and bool(parent.parts)
        places += [(*parent.parts, other) for other in others if is_one_class or name.startswith(other)]
    stems = {_stem(file) for place in places if place in by_place for file in by_place[place].images}
    files = own.images if (own := by_place.get((*parent.parts, name))) else []
    return 2 * sum(_stem_of_image(file) in stems for file in files) > len(files)


def _stem(file: str) -> str:
    return file.rpartition(".")[0]


def _stem_of_image(mask: str) -> str:
    return match[1] if (match := _MASK_FILE.fullmatch(mask)) else _stem(mask)
