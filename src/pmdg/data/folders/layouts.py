"""Tells which folders are domains, classes and splits."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from pmdg.data.findings import Findings
from pmdg.data.folders import names
from pmdg.data.folders.masks import without_masks
from pmdg.data.folders.names import Part, quote_some
from pmdg.data.folders.scan import Folder
from pmdg.data.listing import Annotation, KeysByAnnotation
from pmdg.data.published.known import name_key
from pmdg.errors import PmdgError

_EXPECTED = "Arrange the images as class/image or domain/class/image, or list them in a CSV file."
_CLASS_IN_FILE_NAME = re.compile(r"([^\W\d][^.]*)\.\d+\.\w+")


@dataclass
class _Node:
    """A folder with images somewhere below it."""

    children: dict[str, "_Node"] = field(default_factory=lambda: defaultdict(_Node))
    folders: list[tuple[Folder, Part]] = field(default_factory=list)
    """What lies directly here. Several folders do, once the split folders above them are merged."""

    def everything(self) -> list[tuple[Folder, Part]]:
        return self.folders + [found for child in self.children.values() for found in child.everything()]

    def is_mostly_subfolders(self) -> bool:
        return 2 * _count(self.folders) < _count(self.everything())

    def could_be_a_dataset(self) -> bool:
        return len(self.children) > 1 or self.is_mostly_subfolders()

    def absorb(self, other: "_Node", part: Part | None) -> None:
        self.folders += [(folder, given if part is None else part) for folder, given in other.folders]
        for name, child in other.children.items():
            self.children[name].absorb(child, part)


def read_folders(
    root: Path, name: str, folders: list[Folder], findings: Findings
) -> tuple[str, KeysByAnnotation]:
    """The dataset's name and its images, from a walk of `root`."""
    tree = _Node()
    kept = without_masks(root, folders, findings)
    for folder in kept:
        if folder.images:
            node = tree
            for step in folder.parts:
                node = node.children[step]
            node.folders.append((folder, Part.TRAIN))
    _simplify(tree, root)

    unlabelled = list(tree.folders)
    while len(tree.children) == 1 and next(iter(tree.children.values())).could_be_a_dataset():
        [(name, tree)] = tree.children.items()
        unlabelled += tree.folders
    if len(tree.children) < 2 and (by_file_name := _classes_in_file_names(tree, findings)):
        tree, unlabelled = (
            by_file_name,
            unlabelled[: len(unlabelled) - len(tree.folders)] + by_file_name.folders,
        )
    if not tree.children:
        raise PmdgError(f"{root} has images but no class folders. {_EXPECTED}")

    domains = tree.children if _holds_domains(tree, root, len(kept) < len(folders), findings) else {"": tree}
    annotated: KeysByAnnotation = defaultdict(list)
    for domain, node in domains.items():
        _check_class_names(node, root, findings)
        unlabelled += node.folders if domain else []
        for label, content in node.children.items():
            for folder, part in content.everything():
                annotated[Annotation(domain, label, part)] += folder.keys(folder.images)
                findings.add("not_an_image", _paths(root, folder, folder.other_files))
    for folder, _ in unlabelled:
        findings.add("unlabelled", _paths(root, folder, folder.images))
    empty = (folder for folder in folders if not any(folder[1:]))
    findings.add("empty_folder", (str(root.joinpath(*folder.parts)) for folder in empty))
    return name, annotated


def _simplify(node: _Node, path: Path, is_wrapper: bool = True) -> None:
    """Removes levels that are neither domain nor class: splits, a doubled folder, a lone `images`."""
    for name, child in node.children.items():
        if len(child.children) == 1 and name_key(inner := next(iter(child.children))) == name_key(name):
            child.absorb(child.children.pop(inner), None)
        _simplify(child, path / name, is_wrapper and len(node.children) == 1)
    splits = names.split_folders(list(node.children))
    nested_splits = [name for name in splits if node.children[name].children]
    unlabelled = [name for name in node.children if name not in splits and names.is_unlabelled_folder(name)]
    # In Dassl's VLCS, `full` repeats `train` and `crossval`.
    repeated = ["full"] if len(splits) > 1 else []
    others = [name for name in node.children if name not in (*splits, *unlabelled, *repeated)]

    # Among other names, `train` is a class of vehicle.
    if not others and splits and (nested_splits or len(node.children) > 1):
        children, node.children = node.children, defaultdict(_Node)
        for name, (part, subject) in splits.items():
            (node.children[subject] if subject else node).absorb(children[name], part)
        node.folders += [found for name in unlabelled for found in children[name].everything()]
    elif len(nested_splits) > 1:
        raise PmdgError(
            f"{path} is ambiguous: it has the splits {quote_some(list(splits))}, "
            f"but also {quote_some(others)}. Move those away, or give one of the folders itself."
        )
    elif len(node.children) == 1 and others and _is_filler(others[0], is_wrapper):
        node.absorb(node.children.pop(others[0]), None)


def _is_filler(name: str, is_wrapper: bool) -> bool:
    """The innermost wrapping folder names the dataset, even if it is called `photos`."""
    return name.lower() in ("images", "imgs") or (not is_wrapper and names.says_only_images(name))


def _classes_in_file_names(tree: _Node, findings: Findings) -> _Node | None:
    """Kaggle's `cat.0.jpg`. Other patterns would take `IMG_0.jpg` and `DSC_0.jpg` for classes."""
    classes = _Node()
    for folder, part in tree.everything():
        files = defaultdict(list)
        for file in folder.images:
            files[match[1] if (match := _CLASS_IN_FILE_NAME.fullmatch(file)) else ""].append(file)
        for label, own in files.items():
            node = classes.children[label] if label else classes
            node.folders.append((Folder(folder.parts, own, [], []), part))
    if len(classes.children) < 2:
        return None
    findings.add("note", ["The classes are read from the file names."])
    return classes


def _check_class_names(domain: _Node, root: Path, findings: Findings) -> None:
    labels = list(domain.children)
    parts = {name: part for name in labels if (part := names.part_in(name)) is not None}
    in_splits = sum(_count(domain.children[name].everything()) for name in parts)
    if len(set(parts.values())) > 1 and 2 * in_splits > _count(domain.everything()):
        raise PmdgError(f"{root} has no class folders: {quote_some(list(parts))} are splits. {_EXPECTED}")
    if len(labels) > 1 and all(map(names.is_storage_folder, labels)):
        raise PmdgError(
            f"{root} has no class folders: {quote_some(labels)} only store the images. {_EXPECTED}"
        )
    if len(labels) > 1 and (images := [name for name in labels if name.lower() in ("images", "imgs", "img")]):
        raise PmdgError(
            f"{root} is ambiguous: '{images[0]}' is no class, but lies beside "
            f"{quote_some([name for name in labels if name not in images])}. {_EXPECTED}"
        )
    if len(labels) > 1 and all(map(names.may_be_storage_folder, labels)):
        findings.add(
            "note", [f"Read as classes: {quote_some(labels)}. If they are none, give a CSV listing."]
        )


def _holds_domains(tree: _Node, root: Path, had_masks: bool, findings: Findings) -> bool:
    """Domains have subfolders with the same names. Classes hold images, perhaps in batches of their own."""
    with_subfolders = [name for name, node in tree.children.items() if node.children]
    nested = {name: node for name, node in tree.children.items() if node.is_mostly_subfolders()}
    flat = [name for name in tree.children if name not in nested]
    below = Counter(key for node in tree.children.values() for key in set(map(name_key, node.children)))
    shared = sorted(key for key, count in below.items() if count > 1)
    # In class/{xrays,masks}, what remains beside the masks is no class.
    if below and (all(map(names.is_storage_folder, below)) or (had_masks and len(below) == 1)):
        findings.add("note", [f"Read as classes, subfolders included: {quote_some(with_subfolders)}."])
        return False
    if shared and not flat:
        return True

    looks_like_a_domain = any(
        name_key(child) in shared or name_key(child) in map(name_key, flat)
        for node in nested.values()
        for child in node.children
    )
    only_batches = all(len(node.children) == 1 or node.folders for node in nested.values())
    if len(shared) < 2 and not looks_like_a_domain and (only_batches or len(flat) > len(nested)):
        if with_subfolders:
            findings.add("note", [f"Read as classes, subfolders included: {quote_some(with_subfolders)}."])
        return False

    if not nested:
        cause = f"its folders hold images, like classes, but also share the subfolders {quote_some(shared)}"
    elif flat:
        cause = (
            f"there are images in {quote_some(flat)}, as in a class, "
            f"but folders in {quote_some(list(nested))}"
        )
    else:
        examples = quote_some([f"{name}/{next(iter(node.children))}" for name, node in nested.items()])
        cause = f"its folders hold folders, like domains, but have no class name in common ({examples})"
    raise PmdgError(f"{root} is ambiguous: {cause}. {_EXPECTED}")


def _count(folders: list[tuple[Folder, Part]]) -> int:
    return sum(len(folder.images) for folder, _ in folders)


def _paths(root: Path, folder: Folder, files: list[str]) -> list[str]:
    return [str(root / key) for key in folder.keys(files)]
