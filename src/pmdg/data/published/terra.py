"""TerraIncognita, straight from the images and annotations of Caltech Camera Traps."""

import json
from collections import defaultdict
from pathlib import Path

from pmdg.data.folders.scan import Folder
from pmdg.data.listing import Annotation, KeysByAnnotation
from pmdg.data.published.known import KNOWN_DATASETS
from pmdg.errors import PmdgError

_ANNOTATION_FILES = tuple(
    f"{split}_annotations.json" for split in ("train", "cis_val", "cis_test", "trans_val", "trans_test")
)


def is_camera_traps(folders: list[Folder]) -> bool:
    # Other datasets have a train_annotations.json too.
    return any(name in folder.other_files for folder in folders for name in _ANNOTATION_FILES[1:])


def read_camera_traps(root: Path, folders: list[Folder]) -> KeysByAnnotation:
    """An image with animals of two classes is in both, as in DomainBed."""
    terra = KNOWN_DATASETS["TerraIncognita"]
    others = {name: root.joinpath(*folder.parts, name) for folder in folders for name in folder.other_files}
    keys = {name: "/".join((*folder.parts, name)) for folder in folders for name in folder.images}
    images: dict[str, tuple[object, str]] = {}
    categories: dict[int, str] = {}
    annotations = []
    for name in _ANNOTATION_FILES:
        if name not in others:
            raise PmdgError(f"TerraIncognita needs {name}, from eccv_18_annotations.tar.gz.")
        try:
            content = json.loads(others[name].read_bytes())
            images |= {image["id"]: (image["location"], image["file_name"]) for image in content["images"]}
            categories |= {category["id"]: category["name"] for category in content["categories"]}
            annotations += [(box["image_id"], box["category_id"]) for box in content["annotations"]]
        except (ValueError, KeyError, TypeError) as error:
            raise PmdgError(f"{others[name]} is not a whole annotation file ({error!r}).") from error

    found = defaultdict(set)
    for image_id, category_id in annotations:
        location, file_name = images.get(image_id, ("", ""))
        annotation = Annotation(f"location_{location}", categories.get(category_id, ""))
        if annotation.domain in terra.domains and annotation.label in terra.classes:
            found[annotation].add(keys.get(file_name, file_name))
    return {annotation: sorted(names) for annotation, names in found.items()}
