"""Tells which columns of a listing name the image, the class, the domain, the split and the group."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pmdg.data.columns import ColumnNames
from pmdg.data.folders.names import is_mask_folder, words
from pmdg.data.folders.scan import has_image_suffix
from pmdg.data.tables.table import Table
from pmdg.errors import PmdgError, match_name, spelling

# In order of preference, and as `spelling` gives them.
_PATH_NAMES = ("image", "img", "path", "imagepath", "filepath", "file", "filename")
_ID_NAMES = (
    *("imagename", "imagefile", "imgpath", "imgname", "fname", "filepaths", "filenames", "images"),
    *("imageid", "imgid", "fileid", "photoid", "isicid", "idcode", "imageurl", "id", "name"),
)
_LABEL_NAMES = (
    *("label", "class", "classname", "category", "labels", "labelname", "categoryname", "choice", "classes"),
    *("finelabel", "classlabel", "labelid", "classid", "categoryid", "classindex"),
)
# None is preferred, since a listing with two of these describes two tasks.
_TASK_NAMES = ("target", "y", "diagnosis", "dx", "breed", "species", "level", "grade", "groundtruth", "tag")
_GROUP_NAMES = ("patient", "patientid", "subject", "subjectid", "lesionid", "caseid", "productid")
ONE_HOT_MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Columns:
    image: str
    labels: tuple[str, ...]
    """One column that names the class, or one column for each class."""
    domain: str | None
    split: str | None
    group: str | None

    @property
    def has_usual_label(self) -> bool:
        return len(self.labels) > 1 or spelling(self.labels[0]) in (*_LABEL_NAMES, *_TASK_NAMES)


def header_score(cells: Iterable[str], named: ColumnNames) -> int:
    """How many of an image column and a label column these cells name."""
    found = set(map(spelling, filter(None, cells)))
    image = (*_PATH_NAMES, *_ID_NAMES, spelling(named.image or ""))
    label = (*_LABEL_NAMES, *_TASK_NAMES, spelling(named.label or ""))
    return (not found.isdisjoint(image)) + (not found.isdisjoint(label))


def choose_columns(table: Table, named: ColumnNames) -> Columns:
    image = choose_image_column(table, named)
    domain = _given(table, named.domain, named) or _first_of(table.header, ["domain"])
    group = _given(table, named.group, named)
    label = _given(table, named.label, named)
    split = _first_of([name for name in table.header if name not in (domain, label)], ["split"])
    if label and not named.domain and domain == label:
        domain = None
    free = [name for name in table.header if name and name not in (image, split, domain, group)]
    label = label or _first_of([name for name in table.header if name != image], _LABEL_NAMES)
    labels = (label,) if label else _unusual_labels(table, free)
    for role, name, taken in (
        ("class", label, [image]),
        ("domain", domain, [image, *labels]),
        ("group", group, labels),
    ):
        if name in taken:
            raise PmdgError(f"The column {name} cannot name the {role} as well.")
    spellings = list(map(spelling, table.header))
    for name in filter(None, (image, *labels, domain, split, group)):
        if spellings.count(spelling(name)) > 1:
            raise PmdgError(f"{table.name} has two columns called {name}.")
    return Columns(image, labels, domain, split, group)


def choose_image_column(table: Table, named: ColumnNames) -> str:
    with_files = (
        name
        for name in table.header
        if not is_mask_folder(name) and (name in table.with_images or _names_image_files(table, name))
    )
    image = (
        _given(table, named.image, named)
        or _first_of(table.header, _PATH_NAMES)
        or next(with_files, None)
        or _first_of(table.header, _ID_NAMES)
        or next((name for name in table.header[:1] if words(name)[-1:] == ("id",)), None)
    )
    if image is None:
        raise _missing(table, "image")
    return image


def likely_group_column(table: Table, columns: Columns) -> str | None:
    """An unused column that names patients or the like, some of them twice."""
    name = _first_of(list(table.texts), _GROUP_NAMES)
    if columns.group or name is None or name in (columns.image, columns.domain, *columns.labels):
        return None
    return name if 1 < len(set(table.texts[name])) < len(table.texts[name]) else None


def _unusual_labels(table: Table, free: list[str]) -> tuple[str, ...]:
    """A column named after a task, one-hot columns, or else the only column that is left."""
    tasks = [name for name in free if spelling(name) in _TASK_NAMES]
    if len(tasks) == 1:
        return (tasks[0],)
    free = [name for name in free if name in table.texts and spelling(name) not in (*_ID_NAMES, "unnamed:0")]
    one_hot = [name for name in free if _is_binary(table.texts[name])]
    if len(one_hot) > 1:
        return tuple(one_hot)
    if len(free) == 1 and spelling(free[0]) not in _GROUP_NAMES:
        values = list(filter(None, table.texts[free[0]]))
        if len(set(values)) < 0.8 * len(values):  # Captions and measurements hardly repeat.
            return (free[0],)
    raise _missing(table, "label")


def _is_binary(cells: list[str]) -> bool:
    values = set(cells)
    return values != {""} and all(value.lower() in ONE_HOT_MARKS for value in values)


def _names_image_files(table: Table, name: str) -> bool:
    sample = table.texts.get(name, [])[:_SAMPLE_ROWS]
    return 2 * sum("." in cell and has_image_suffix(cell) for cell in sample) > len(sample)


def _given(table: Table, name: str | None, named: ColumnNames) -> str | None:
    if not name or (named.are_optional and spelling(name) not in map(spelling, table.header)):
        return None
    try:
        return match_name(name, filter(None, table.header), "column")
    except PmdgError as error:
        raise PmdgError(f"{table.name}: {error}") from None


def _first_of(header: Sequence[str], usual: Sequence[str]) -> str | None:
    by_spelling = {spelling(name): name for name in header}
    return next((by_spelling[name] for name in usual if name in by_spelling), None)


def _missing(table: Table, role: str) -> PmdgError:
    return PmdgError(
        f"{table.name} needs the columns image and label. It has {', '.join(filter(None, table.header))}. "
        f"Name the {role}'s column with --{role}-column."
    )
