"""`pmdg predict`."""

import csv
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from pmdg.errors import PmdgError
from pmdg.files import spreadsheet_text
from pmdg.outputs import check_output, writing_output
from pmdg.progress import progress, say

if TYPE_CHECKING:
    from pmdg.inference.predictor import Prediction


def predict(
    model: str,
    /,
    *paths: Path,
    out: Path | None = None,
    top_k: int = 1,
    abstain: bool = False,
    backbone: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Classify images, as CSV with the columns path, label and confidence.

    Every file that gets no row is named. A damaged image also makes the exit status 1.

    Parameters
    ----------
    model
        A run's folder, its model.safetensors, an exported .onnx, or timm:NAME for an ImageNet classifier.
    paths
        Image files, and folders of them.
    out
        A .csv file to write, instead of standard output.
    top_k
        Rows for each image: its likeliest classes, in order.
    abstain
        Add a column known, and leave the label empty where it is below 0: none of the classes.
    backbone
        For a model with a network of your own: the module:factory that may be imported to build it.
    device
        auto, cpu, cuda, cuda:N or mps.
    precision
        auto, fp32 or bf16.
    """
    _check_paths(paths, out)
    if out is not None:
        check_output(out, reads=[model, *paths])

    from pmdg.inference.loading import load

    unreadable = 0

    def skip(error: PmdgError) -> None:
        nonlocal unreadable
        unreadable += 1
        say(str(error))

    loaded = load(model, backbone=backbone, device=device, precision=precision)
    predictions = loaded.stream(paths, top_k, on_unreadable=skip, abstain=abstain)
    if out is None:
        _write_csv(predictions, sys.stdout)
    else:
        with (
            writing_output(out, reads=[model, *paths]) as partial,
            partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            count = _write_csv(predictions, file)
        say(f"Wrote {count:,} predictions to {out}.")
    if unreadable:
        raise PmdgError(f"{unreadable:,} of the files could not be read. The others were classified.")


def _check_paths(paths: tuple[Path, ...], out: Path | None) -> None:
    if not paths:
        raise PmdgError("Name the images to classify: pmdg predict MODEL PATH…")
    for path in paths:
        if not path.exists():
            raise PmdgError(f"There is no file or folder {path}.")
    if out is not None and (out.suffix.lower() != ".csv" or out.is_dir()):
        raise PmdgError(f"--out takes the name of a .csv file, not {out}.")


def _write_csv(predictions: Iterable["Prediction"], file: TextIO) -> int:
    writer = csv.writer(file, lineterminator="\n")
    # The writer quotes only the line ending that it uses itself, but readers also end a row at "\r".
    quoting_writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    # Rows on a terminal show the progress themselves, and a bar would garble them.
    with progress("Classifying", unit="rows", hidden=file.isatty()) as bar:
        for prediction in predictions:
            path, label, *numbers = prediction
            if not bar.done:
                writer.writerow(prediction._fields)
            row = (
                spreadsheet_text(str(path)),
                spreadsheet_text(label or ""),
                *(f"{each:.4f}" for each in numbers),
            )
            (quoting_writer if "\r" in row[0] + row[1] else writer).writerow(row)
            bar.advance()
    if not bar.done:
        raise PmdgError("Found no image that could be read.")
    return bar.done
