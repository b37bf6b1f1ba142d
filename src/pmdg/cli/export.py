"""`pmdg export`."""

from pathlib import Path


def export(
    model: str,
    /,
    *,
    out: Path,
    int8: bool = False,
    any_size: bool = False,
    abstain: bool = False,
    data: str | None = None,
    backbone: str | None = None,
) -> None:
    """Write a model that runs without pmdg, as ONNX or for torch.export.

    Input: float32 RGB in [0, 1], N×3×S×S, for any N. Output: logits. The file holds the class names and S.

    Parameters
    ----------
    model
        A run's folder, or its model.safetensors.
    out
        An .onnx or .pt2 file.
    int8
        Quantise an ONNX file. One that would lose more than a point of accuracy is refused.
    any_size
        Make an ONNX file that takes one uint8 H×W×3 picture instead, and resizes and crops it itself.
    abstain
        Add a second output, `known`. An image for which it is below 0 is of none of the classes.
    data
        Labelled images to calibrate and check on, instead of the run's own.
    backbone
        The module:factory that the run was trained with, if any. pmdg imports only code that you name.
    """
    from pmdg.exporting.api import export

    path = export(model, out, int8=int8, any_size=any_size, abstain=abstain, data=data, backbone=backbone)
    print(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB).")
