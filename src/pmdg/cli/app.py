"""The commands, in the order in which `--help` shows them."""

from typing import Any

from cyclopts import App, Parameter

from pmdg.cli import (
    adapt,
    advise,
    data,
    demo,
    distil,
    evaluate,
    export,
    listing,
    paper,
    predict,
    preview,
    report,
    sweep,
    train,
)

app = App(
    name="pmdg",
    help="Train an image classifier on one domain so that it holds up on unseen ones.",
    default_parameter=Parameter(negative_iterable=()),
    suppress_keyboard_interrupt=False,
    result_action="return_none",
)

_data = App(help="Check a dataset, download a known one, or clear the cache.")
for _command in (data.check, data.get, data.clear):
    _data.command(_command)

_COMMANDS: dict[str, Any] = {
    "demo": demo.demo,
    "train": train.train,
    "eval": evaluate.evaluate,
    "predict": predict.predict,
    "adapt": adapt.adapt,
    "distil": distil.distil,
    "export": export.export,
    "data": _data,
    "preview": preview.preview,
    "advise": advise.advise,
    "sweep": sweep.sweep,
    "status": sweep.status,
    "report": report.report,
    "paper": paper.paper,
    "list": listing.list_names,
}
for _position, (_name, _command) in enumerate(_COMMANDS.items()):
    app.command(_command, name=_name)
    app[_name].sort_key = _position
