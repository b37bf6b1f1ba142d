"""Unpacks zip and tar archives into the cache."""

import lzma
import posixpath
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from pmdg.data import cache
from pmdg.data.folders.scan import is_hidden
from pmdg.data.stores import file_stamp
from pmdg.errors import PmdgError
from pmdg.progress import Progress, progress

# Images are compressed already, so real archives hardly expand at all.
MAX_EXPANSION = 100
FREE_EXPANSION_BYTES = 1_000_000_000

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_DISK_BLOCK = 4096
# zipfile raises RuntimeError for a password, and for a compression method that it lacks.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, RuntimeError)


class DamagedArchive(PmdgError):
    def __init__(self, path: Path, detail: str) -> None:
        super().__init__(f"{path} is not a whole zip or tar archive ({detail}).")
        self.path = path


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def archive_stem(name: str) -> str:
    return next((name[: -len(suffix)] for suffix in _SUFFIXES if name.lower().endswith(suffix)), name)


def unpack(archives: Sequence[Path]) -> cache.Entry:
    """The content of one archive, or a folder for each of several."""

    def build(folder: Path) -> None:
        room, size = cache.room(), 0
        cache.reserve(sum(archive.stat().st_size for archive in archives), room, archives[0])
        with progress("Unpacking", unit="files") as bar:
            for archive in archives:
                own_folder = archive_stem(archive.name) if len(archives) > 1 else ""
                unpacker = _Unpacker(archive, folder, own_folder, room - size, bar)
                unpacker.run()
                size += unpacker.size
        cache.make_room(size)

    origin = "\0".join(map(str, archives))
    return cache.open_entry("unpacked", origin, " ".join(map(file_stamp, archives)), build)


class _Unpacker:
    """Writes nothing but plain files below `folder`: links become copies."""

    def __init__(self, archive: Path, folder: Path, own_folder: str, room: int, bar: Progress) -> None:
        self._archive, self._folder, self._own_folder = archive, folder, own_folder
        self._room, self._bar = room, bar
        self._most_bytes = FREE_EXPANSION_BYTES + MAX_EXPANSION * archive.stat().st_size
        self.size, self._size_on_disk = 0, 0

    def run(self) -> None:
        with self._archive.open("rb") as file:
            is_zip = file.read(2) == b"PK"
        try:
            self._unzip() if is_zip else self._untar()
        except (*_DAMAGE, OSError) as error:
            if getattr(error, "errno", None):  # The disk's fault; gzip and bzip2 give no number.
                raise
            raise DamagedArchive(self._archive, str(error).partition("\n")[0].rstrip(":")) from error

    def _unzip(self) -> None:
        try:  # macOS writes UTF-8 names without marking them so.
            archive = zipfile.ZipFile(self._archive, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            archive = zipfile.ZipFile(self._archive)
        with archive:
            members = [(member, member.filename.replace("\\", "/")) for member in archive.infolist()]
            for member, _ in members:
                self._count(member.file_size)
            for member, name in members:
                if member.flag_bits & 1:
                    raise PmdgError(f"{self._archive} needs a password. Unpack it, and give the folder.")
                if not name.endswith("/"):
                    with archive.open(member) as content:
                        self._write(name, content)

    def _untar(self) -> None:
        links = []
        with tarfile.open(self._archive) as archive:
            for member in archive:
                self._count(member.size)
                if member.islnk() or member.issym():
                    links.append(member)
                elif content := archive.extractfile(member):
                    self._write(member.name, content)
            # tarfile takes a cut or a damaged header for the end, which is really marked by zeros.
            assert archive.fileobj is not None
            if archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE or any(
                archive.fileobj.read(2**20)
            ):
                raise EOFError("it stops short")
        for link in links:
            if self._destination(link.name):
                self._copy_link(link)

    def _copy_link(self, link: tarfile.TarInfo) -> None:
        start = posixpath.dirname(link.name) if link.issym() else ""
        original = self._destination(posixpath.normpath(posixpath.join(start, link.linkname)))
        if original is None or not original.is_file() or original == self._destination(link.name):
            raise PmdgError(f"{self._archive} has a link, {link.name}, that leads to none of its files.")
        self._count(original.stat().st_size)
        with original.open("rb") as content:
            self._write(link.name, content)

    def _count(self, size: int) -> None:
        self.size += size
        self._size_on_disk += max(size, _DISK_BLOCK)
        if self._size_on_disk > self._most_bytes:
            raise PmdgError(
                f"{self._archive} expands past the limit of {FREE_EXPANSION_BYTES / 1e9:g} GB plus "
                f"{MAX_EXPANSION} times its size. If you trust it, unpack it and give the folder."
            )
        cache.require_room(self.size, self._room, self._archive)

    def _write(self, name: str, content: IO[bytes]) -> None:
        if destination := self._destination(name):
            destination.parent.mkdir(parents=True, exist_ok=True)
            with destination.open("wb") as file:
                shutil.copyfileobj(content, file)
            self._bar.advance()

    def _destination(self, name: str) -> Path | None:
        """None for hidden and system files."""
        parts = PurePosixPath(name).parts
        relative = Path(*parts)
        if relative.anchor or ".." in relative.parts:
            raise PmdgError(f"{self._archive} is refused: {name} would lie outside its folder.")
        if not parts or any(map(is_hidden, parts)):
            return None
        # clipart.zip may or may not hold a folder called clipart.
        return self._folder / ("" if parts[0] == self._own_folder else self._own_folder) / relative
