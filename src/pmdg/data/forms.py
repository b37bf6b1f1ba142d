"""Opens a folder, an archive, a CSV file or Parquet files as a listing."""

from pathlib import Path

from pmdg.data.archives import archive_stem, is_archive, unpack
from pmdg.data.columns import ColumnNames
from pmdg.data.findings import Findings
from pmdg.data.layouts import group_folders
from pmdg.data.listing import Listing, assemble
from pmdg.data.parquet import group_parquet
from pmdg.data.scan import Folder, walk
from pmdg.data.stores import FileStore
from pmdg.data.tables import group_csv
from pmdg.data.terra import group_camera_traps, is_camera_traps
from pmdg.errors import PmdgError
from pmdg.progress import progress

_CSV_SUFFIXES = (".csv", ".tsv", ".txt")


def open_path(path: Path, named: ColumnNames) -> Listing:
    findings = Findings()
    if path.is_dir():
        return _open_folder(FileStore(path), path.name, named)
    if is_archive(path.name):
        return _open_archives([path], path, archive_stem(path.name), named)
    if path.suffix.lower() == ".parquet":
        return assemble(path.stem, str(path), *group_parquet(path.parent, [path], named, findings), findings)
    if path.suffix.lower() in _CSV_SUFFIXES:
        groups = group_csv(path, named, findings)
        return assemble(path.stem, str(path), FileStore(path.parent, origin=path), groups, findings)
    raise PmdgError(
        f"{path} is not a dataset. Give a folder, a zip or tar archive, or a Parquet or CSV file."
    )


def _open_archives(archives: list[Path], location: Path, name: str, named: ColumnNames) -> Listing:
    return _open_folder(FileStore.unpacked(unpack(archives), location), name, named)


def _open_folder(store: FileStore, name: str, named: ColumnNames) -> Listing:
    root, location, findings = Path(store.root), Path(store.shown_as), Findings()
    folders = _walk_with_progress(root)
    if is_camera_traps(folders):
        return assemble(name, str(location), store, group_camera_traps(root, folders), findings)

    others = [Path(*folder.parts, file) for folder in folders for file in folder.other_files]
    archives = [file for file in others if is_archive(file.name)]
    # One folder of pictures beside the data is a repository's illustrations.
    if sum(bool(folder.images) for folder in folders) < 2:
        if parquet := [root / file for file in others if file.suffix.lower() == ".parquet"]:
            return assemble(name, str(location), *group_parquet(root, parquet, named, findings), findings)
        if (at_top := [root / file for file in archives if len(file.parts) == 1]) and root == location:
            return _open_archives(at_top, location, name, named)
    if not any(folder.images for folder in folders):
        hint = f" Unpack {archives[0]} first." if archives else ""
        raise PmdgError(f"{location} has no images.{hint}")

    name, groups = group_folders(location, name, folders, findings)
    if named.domain and not named.are_optional:
        findings.add("note", [f"The domain column is not used: the folders of {location} name the domains."])
    return assemble(name, str(location), store, groups, findings)


def _walk_with_progress(root: Path) -> list[Folder]:
    with progress("Listing", unit="files") as bar:
        return list(walk(root, on_file=bar.advance))
