"""Small datasets whose every image tells where it came from."""

import hashlib
import io
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
from PIL import Image

from pmdg.config import Config
from pmdg.data import load_splits
from pmdg.data.columns import ColumnNames
from pmdg.data.sources import open_listing


def pixels_of(identity, size=(6, 8)):
    seed = int.from_bytes(hashlib.sha256(str(identity).encode(errors="surrogateescape")).digest()[:8])
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def encode(image, format="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def picture(identity):
    return encode(pixels_of(identity))


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def folders(root, *names, count=5):
    """`count` different images in each of the named folders."""
    files = [f"{name}/{number}.png" for name in names for number in range(count)]
    return write(root, {name: picture(f"{root.name}/{name}") for name in files})


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(files, mode="w:gz"):
    """A value is a file's content, or the type and target of a link."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def splits(data, *source, **settings):
    return load_splits(Config(data=str(data), source=source, **settings))


def shape(data, domain_column=None):
    """{domain: {class: number of files}}"""
    return {
        name: dict(zip(domain.classes, np.bincount(domain.labels).tolist(), strict=True))
        for name, domain in open_listing(data, ColumnNames(domain_column)).domains.items()
    }


def content(found):
    """The pixels and class names of every split, in order."""
    return {
        (role, name): [
            (image.tobytes(), found.classes[label])
            for image, label in zip(images, images.labels, strict=True)
        ]
        for role in ("train", "validation", "test", "target_holdout")
        for name, images in getattr(found, role).items()
    }


def run_python(code, *arguments):
    """Prints of a new process, which must succeed."""
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
