"""Decides whether a folder's images get their classes from its subfolders or from the listings in it."""

from collections import Counter, defaultdict
from pathlib import Path

from pmdg.data.columns import ColumnNames
from pmdg.data.findings import Findings
from pmdg.data.folders import names
from pmdg.data.folders.layouts import read_folders
from pmdg.data.folders.names import Part, quote_some
from pmdg.data.folders.scan import Folder
from pmdg.data.listing import KeysByAnnotation
from pmdg.data.published.known import name_key
from pmdg.data.tables.files import ListedFiles, read_listing
from pmdg.data.tables.locate import ImageFinder
from pmdg.data.tables.rows import by_annotation
from pmdg.data.tables.text import SPLIT_FILE_SUFFIXES, TABLE_SUFFIXES
from pmdg.errors import PmdgError

# A folder with more such files has one for each image.
_MOST_LISTINGS = 24
_LEAST_AGREEMENT = 0.9


def read_contents(
    root: Path, location: Path, name: str, folders: list[Folder], named: ColumnNames, findings: Findings
) -> tuple[str, KeysByAnnotation]:
    """The dataset's name and its images, from a walk of `root`. Messages call that folder `location`."""
    needs_listing = bool(named.image or named.label or named.group) and not named.are_optional
    folder_findings, refusal = Findings(), None
    by_folder: KeysByAnnotation = {}
    try:
        folder_name, by_folder = read_folders(location, name, folders, folder_findings)
    except PmdgError as error:
        refusal = error
    labels = {annotation.label for annotation in by_folder}
    has_classes = len(labels) > 1 and not all(map(names.may_be_storage_folder, labels))

    # Split files repeat the class folders, where there are any.
    suffixes = TABLE_SUFFIXES if has_classes and not needs_listing else TABLE_SUFFIXES + SPLIT_FILE_SUFFIXES
    listings, problems = _read_listings(root, folders, suffixes, named)
    folder_of = {key: one.label for one, keys in by_folder.items() for key in keys} if listings else {}
    if listings and (needs_listing or not has_classes or _subdivide_storage(listings, folder_of)):
        # A fault in train.csv must not leave val.csv to stand for the whole dataset.
        absent = {Part.TRAIN, Part.VALIDATION} - {
            names.part_in(one.listing) or Part.TRAIN for one in listings
        }
        if faulty := [file for file in problems if names.part_in(file) in absent]:
            raise PmdgError(problems[faulty[0]])
        return name, _combine(listings, location, folders, findings)
    if needs_listing:
        raise PmdgError(
            "\n".join(problems.values())
            or f"{location} has no listing of its images, so no column can be named."
        )
    if refusal:
        raise PmdgError("\n".join([str(refusal), *list(problems.values())[:3]]))
    for listed in listings:
        _compare(listed, folder_of, location, folder_findings)
    findings.merge(folder_findings)
    if named.domain and not named.are_optional:
        findings.add("note", [f"The domain column is not used: the folders of {location} name the domains."])
    return folder_name, by_folder


def _read_listings(
    root: Path, folders: list[Folder], suffixes: tuple[str, ...], named: ColumnNames
) -> tuple[list[ListedFiles], dict[str, str]]:
    """The listings that label images of the folder, and why the other tables do not."""
    finder = ImageFinder(root, folders)
    listings = []
    problems: dict[str, str] = {}
    for suffix in suffixes:
        files = [
            key
            for folder in folders
            for key in folder.keys([file for file in folder.other_files if file.lower().endswith(suffix)])
            if "submission" not in key.rpartition("/")[2].lower()  # Kaggle's example, with made-up labels.
        ]
        for file in files if len(files) <= _MOST_LISTINGS else [key for key in files if "/" not in key][:3]:
            try:
                listed = read_listing(root, file, named, finder)
            except (PmdgError, OSError) as error:
                problems |= {file: str(error)} if suffix in TABLE_SUFFIXES else {}
                continue
            if listed.is_predicted:
                problems[file] = f"{root / file} holds predictions. To use them as labels, give that file."
            elif any(finder.exists(row.image) for row in listed.rows):
                listings.append(listed)
    # A table of sizes or folds beside the labels has a single other column too.
    usual = [listed for listed in listings if listed.columns.has_usual_label]
    return usual or listings, problems


def _combine(
    listings: list[ListedFiles], location: Path, folders: list[Folder], findings: Findings
) -> KeysByAnnotation:
    """One listing, or one for each split."""
    files = [listed.listing for listed in listings]
    parts = list(map(names.part_in, files))
    keys = [{row.image for row in listed.rows} for listed in listings]
    listed_keys = set().union(*keys)
    is_one_per_split = None not in parts and len(set(parts)) == len(parts)
    is_repetition = len(listed_keys) == max(map(len, keys))
    if len(listings) > 1 and (is_repetition or not is_one_per_split):
        raise PmdgError(
            f"{location} is ambiguous: it has the listings {quote_some(files)}. "
            f"Give one of them, such as {location / files[0]}."
        )
    rows = []
    for listed, part in zip(listings, parts, strict=True):
        findings.merge(listed.findings)
        own_part = part if len(listings) > 1 and not listed.columns.split else None
        rows += [
            row._replace(annotation=row.annotation._replace(part=own_part)) if own_part else row
            for row in listed.rows
        ]
    findings.add("note", [f"The labels are read from {', '.join(files)}."])
    # Rows without a label are reported already, and their images would be counted twice.
    if "unlabelled" not in findings.counts():
        unlisted = (key for folder in folders for key in folder.keys(folder.images) if key not in listed_keys)
        findings.add("unlabelled", (str(location / key) for key in unlisted))
    return by_annotation(rows)


def _subdivide_storage(listings: list[ListedFiles], folder_of: dict[str, str]) -> bool:
    """Whether the listings label only folders such as `train`, so that those beside them are no classes."""
    pairs = {
        (folder_of[key], one.label) for listed in listings for key, one in listed.rows if key in folder_of
    }
    labelled = {folder for folder, _ in pairs}
    return len(pairs) > len(labelled) and all(names.part_in(name) is not None for name in labelled)


def _compare(listed: ListedFiles, folder_of: dict[str, str], location: Path, findings: Findings) -> None:
    """Refuses class folders that a listing of most of their images contradicts."""
    labels_in: dict[str, Counter[str]] = defaultdict(Counter)
    for key, annotation in listed.rows:
        if key in folder_of:
            labels_in[folder_of[key]][annotation.label] += 1
    count = sum(labels.total() for labels in labels_in.values())
    listed_names = {name_key(label) for labels in labels_in.values() for label in labels}
    if not count or not listed_names.isdisjoint(map(name_key, labels_in)):
        return
    agreeing = sum(max(labels.values()) for labels in labels_in.values())
    path = location / listed.listing
    # Numbered folders that share labels may be patients, where named ones are finer classes.
    are_numbered = all(any(map(str.isdigit, name)) for name in labels_in)
    differs = agreeing < _LEAST_AGREEMENT * count or (are_numbered and len(listed_names) < len(labels_in))
    if listed.columns.has_usual_label and differs and 2 * count > len(folder_of):
        raise PmdgError(
            f"{location} is ambiguous: its folders {quote_some(list(labels_in))} look like classes, but "
            f"{listed.listing} labels their images otherwise. Give {path} to use its labels, "
            "or move it away to use the folders."
        )
    if agreeing < count or len(listed_names) != len(labels_in):
        findings.add("note", [f"The folders name the classes. To use the labels of {path}, give that file."])
