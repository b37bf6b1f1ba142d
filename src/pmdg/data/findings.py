"""What is wrong or notable in a dataset, and what pmdg does about it."""

from collections import defaultdict
from collections.abc import Iterable

# Kind -> heading. The order is that of the report, gravest first.
HEADINGS = {
    "unreadable": "Unreadable files, skipped",
    "truncated": "Truncated files, used as far as they go",
    "untrusted_validation": "Validation cannot be trusted",
    "extra_pages": "Stacks of which only the first page is used",
    "target_in_source": "Target images that are also in the source, not scored",
    "shared_between_domains": "Images that are in several domains (never scored once trained on)",
    "near_duplicate_in_target": "Near-duplicates of another domain's or split's images (scored all the same)",
    "unknown_class": "Images of classes that the model lacks, not scored",
    "duplicate_across_split": "Held-out copies of images on the other side of the split, left out",
    "near_duplicate_across_split": "Validation images that are near-duplicates of training images, left out",
    "group_across_split": "Held-out images of a group that is also trained on, left out",
    "conflicting_labels": "Copies of one image in different classes",
    "duplicate": "Copies of another image of the same domain (never on both sides of a split)",
    "near_duplicate": "Near-duplicates of another image (a stratified split keeps them on one side)",
    "unvalidated_class": "Classes that validation does not cover",
    "unlabelled": "Images without a class, left out",
    "similar_class": "Class names that differ only in spaces or punctuation, kept apart",
    "missing_class": "Classes that a domain lacks",
    "untrained_class": "Classes with no training image after the split",
    "empty_folder": "Empty folders, ignored",
    "not_an_image": "Other files among the images, ignored",
    "respelt_class": "Class names taken to be the same",
    "deep_images": "How values deeper than 8 bits were scaled",
    "rotated": "Images turned upright by their orientation tag",
    "note": "Notes",
}
_ITEMS_IN_SUMMARY = {
    **dict.fromkeys(("unreadable", "truncated", "note"), 20),
    **dict.fromkeys(("untrusted_validation", "unvalidated_class", "untrained_class"), 20),
    **dict.fromkeys(("rotated", "duplicate"), 0),
}
# These depend on a run's sources, targets or seed, so `pmdg data check` may not find the same.
_OF_ONE_RUN = {
    *("target_in_source", "near_duplicate_in_target", "unknown_class"),
    *("duplicate_across_split", "near_duplicate_across_split", "group_across_split"),
    *("untrusted_validation", "unvalidated_class", "untrained_class"),
}


class Findings:
    def __init__(self) -> None:
        self._items: dict[str, list[str]] = defaultdict(list)

    def add(self, kind: str, items: Iterable[str]) -> None:
        self._items[kind].extend(items)

    def merge(self, other: "Findings") -> None:
        for kind, items in other.details().items():
            self.add(kind, items)

    def details(self) -> dict[str, list[str]]:
        return {kind: self._items[kind] for kind in HEADINGS if self._items.get(kind)}

    def without(self, *kinds: str) -> "Findings":
        others = Findings()
        for kind in self.details().keys() - set(kinds):
            others.add(kind, self._items[kind])
        return others

    def counts(self) -> dict[str, int]:
        return {kind: len(items) for kind, items in self.details().items()}

    def summary(self) -> list[str]:
        """Lines that count every kind, name the damaged files and give examples of the rest."""
        lines = []
        for kind, items in self.details().items():
            shown = items[: _ITEMS_IN_SUMMARY.get(kind, 2)]
            hint = "" if kind in _OF_ONE_RUN else "`pmdg data check` lists them"
            lines += section(kind, items, len(shown), hint)
        return lines


def section(kind: str, items: list[str], most: int, where_the_rest_is: str) -> list[str]:
    if kind == "note":
        return items
    lines = [f"{HEADINGS[kind]}: {len(items):,}", *(f"  {item}" for item in items[:most])]
    if 0 < most < len(items):
        lines.append(f"  and {len(items) - most:,} more; {where_the_rest_is}".removesuffix("; "))
    return lines
