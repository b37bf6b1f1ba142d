"""What the name of a folder or file says about its content."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache


class Part(IntEnum):
    """The split that the dataset's author put an image in."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


PART_NAMES = {
    **dict.fromkeys(("train", "training"), Part.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev"), Part.VALIDATION),
    **dict.fromkeys(("test", "testing"), Part.TEST),
}

_PART_WORDS = PART_NAMES | {"validate": Part.VALIDATION, "eval": Part.VALIDATION, "tests": Part.TEST}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "pics", "pictures"}
_FILLER_WORDS = _IMAGE_WORDS | {"data", "dataset", "set", "split", "folder", "files", "jpg", "jpeg", "png"}
# These can be classes too, so they count only where no other folder but masks lies beside them.
_INPUT_WORDS = {"frames", "input", "inputs", "original", "originals", "photos", "raw", "rgb", "scans"}
_MASK_WORDS = {"mask", "masks", "seg", "segs", "segmentation", "segmentations", "gt", "groundtruth", "truth"}
_MASK_WORDS |= {"annotation", "annotations", "label", "labels", "trimaps"}
_UNLABELLED_WORDS = {"pred", "predict", "prediction", "predictions", "inference", "unlabeled", "unlabelled"}
_STORAGE_WORDS = {"patient", "fold", "shard", "chunk"}
_POSSIBLE_STORAGE_WORDS = {"part", "batch", "case", "subject", "study", "slide", "session", "video"}

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_JOINED_WORDS = re.compile(f"({'|'.join(_PART_WORDS)})({'|'.join(_FILLER_WORDS)})")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """In lower case. `TrainSet1`, `train_set_1` and `trainset-1` have the same three."""
    found: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        found += joined.groups() if (joined := _JOINED_WORDS.fullmatch(word)) else [word]
    return tuple(found)


def part_in(path: str) -> Part | None:
    """The last split that a name or path mentions."""
    return next((_PART_WORDS[word] for word in reversed(words(path)) if word in _PART_WORDS), None)


def split_folders(siblings: Sequence[str]) -> dict[str, tuple[Part, str]]:
    """Those that are splits, each with its part and any class or domain that it names, as `cat_train` does.

    `freight_train` and `test_tube` are classes, so a longer name needs a sibling that differs by the split.
    """
    plain = {name: (PART_NAMES[name.lower()], "") for name in siblings if name.lower() in PART_NAMES}
    found = {name: (part, _subject(name)) for name in siblings if (part := part_in(name)) is not None}
    parts_by_subject: dict[str, set[Part]] = {subject: set() for _, subject in found.values()}
    for part, subject in found.values():
        parts_by_subject[subject].add(part)
    if not any(len(parts) > 1 for parts in parts_by_subject.values()):
        return found if len(found) == 1 and "" in parts_by_subject and len(siblings) <= 2 else plain
    if len(parts_by_subject) == 1:
        return {name: (part, "") for name, (part, _) in found.items()}
    if "" in parts_by_subject or not all(Part.TRAIN in parts for parts in parts_by_subject.values()):
        return plain
    return found


def _subject(name: str) -> str:
    """The name without the words for splits and files. Empty for `train_images` and `test1`."""
    own = [word for word in words(name) if word not in _PART_WORDS and word not in _FILLER_WORDS]
    return "_".join(own) if not all(map(str.isdecimal, own)) else ""


def is_image_folder(name: str) -> bool:
    """`images` or `train_imgs`: says what the folder holds, and nothing else."""
    return not _IMAGE_WORDS.isdisjoint(words(name)) and not _subject(name)


def says_only_images(name: str) -> bool:
    """Also `scans` or `data`. Beside other folders, these may be classes."""
    own = set(words(name))
    return is_image_folder(name) or (bool(own) and own <= _INPUT_WORDS | _FILLER_WORDS)


def is_mask_folder(name: str) -> bool:
    own = [word for word in words(name) if word not in _FILLER_WORDS and word not in _PART_WORDS]
    is_class_of_faces = not {"with", "without", "no"}.isdisjoint(own)
    # `seg_train` is a split of Intel's scenes.
    return bool(own) and own[-1] in _MASK_WORDS and not is_class_of_faces and not _is_seg_split(name)


def _is_seg_split(name: str) -> bool:
    return words(name)[0] == "seg" and part_in(name) is not None


def has_image_folder(siblings: Sequence[str]) -> bool:
    """Whether one of them holds the images that the others would be masks of."""
    others = [name for name in siblings if not is_mask_folder(name)]
    if len(others) == 1 and not (_INPUT_WORDS | _IMAGE_WORDS).isdisjoint(words(others[0])):
        return "mask" not in words(others[0])
    return any(map(is_image_folder, others))


def is_unlabelled_folder(name: str) -> bool:
    return not _UNLABELLED_WORDS.isdisjoint(words(name))


def is_storage_folder(name: str) -> bool:
    """`images_001`, `HAM10000_images_part_1` or `patient_4`: no class is called so."""
    if words(name)[-2:-1] == ("part",) and not _IMAGE_WORDS.isdisjoint(words(name)):
        return True
    return is_image_folder(name) or _numbers_one_of(name, _STORAGE_WORDS)


def may_be_storage_folder(name: str) -> bool:
    """Also `batch_1` or `subject_4`, which some tasks do classify."""
    return is_storage_folder(name) or _numbers_one_of(name, _POSSIBLE_STORAGE_WORDS)


def _numbers_one_of(name: str, kinds: set[str]) -> bool:
    own = words(name)
    return len(own) > 1 and own[0] in kinds and own[1].isdecimal()


def quote_some(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:3]) + (" and others" if len(names) > 3 else "")
