"""Runs a trainer to its end in a run folder: when to evaluate, save and stop."""

import time
from contextlib import closing
from importlib.metadata import version
from platform import python_version
from typing import Any

from pmdg.errors import Interrupted, PmdgError
from pmdg.evaluation.robustness import measure_robustness
from pmdg.inference.scores import Score
from pmdg.inference.storage import save
from pmdg.progress import progress, say
from pmdg.runs import Run
from pmdg.runtime.device import describe_hardware
from pmdg.runtime.signals import StopRequest, deferred_signals
from pmdg.training.checkpoint import read_checkpoint, write_checkpoint
from pmdg.training.tensorboard import write_tensorboard
from pmdg.training.trainer import Trainer, accuracies

_SECONDS_BETWEEN_CHECKPOINTS = 300
# Reading the loss makes the host wait for a GPU, so there it is read only now and then.
_GPU_STEPS_BETWEEN_CHECKS = 20


class Loop:
    """Every rank runs it, and only the first writes."""

    def __init__(self, trainer: Trainer, run: Run) -> None:
        self.trainer, self.run, self.ranks = trainer, run, trainer.ranks
        self._started = self._saved = time.monotonic()

    def to_the_end(self) -> None:
        if self.run.checkpoint_path.exists():
            self._resume()
        elif self.trainer.config.linear_probe:
            self.trainer.probe()
        self._train()
        self._finish()

    def _resume(self) -> None:
        state = read_checkpoint(self.run.checkpoint_path)
        if state["fingerprint"] != self.trainer.splits.training_fingerprint:
            raise changed_data(self.run)
        self.trainer.load_state(state)
        self._started -= state["seconds"]
        self._write_log()
        say(f"Resuming after {self.trainer.updates:,} of {self.trainer.total_steps:,} steps.")

    def _train(self) -> None:
        trainer = self.trainer
        steps = trainer.remaining_steps
        check_every = 1 if trainer.device.type == "cpu" else _GPU_STEPS_BETWEEN_CHECKS
        with (
            deferred_signals() as stop,
            closing(trainer.loader.batches(steps)) as batches,
            progress("Training", trainer.total_steps, "steps", done=trainer.updates) as bar,
        ):
            for step, batch in zip(steps, batches, strict=True):
                trainer.update(batch)
                bar.advance()
                if step % trainer.eval_every == 0 or step == steps[-1]:
                    self._evaluate()
                if trainer.selection.ends_training:
                    say(f"SWAD ends training at step {step}: the validation loss has left its valley.")
                    return
                if step % check_every == 0 or step == steps[-1]:
                    self._check(stop)

    def _evaluate(self) -> None:
        record = self.trainer.evaluate()
        self._save_checkpoint()
        self._write_log()
        if self.trainer.selection.step == record["step"]:
            self._save_model()
        losses = "  ".join(f"{name} {value:.3f}" for name, value in list(record["losses"].items())[:3])
        validation = "  ".join(f"{name} {value:.1%}" for name, value in record["validation"].items())
        say(
            f"step {record['step']:>{len(str(self.trainer.total_steps))}}  {losses}  validation: {validation}"
        )

    def _check(self, stop: StopRequest) -> None:
        """Looks for a NaN, a signal and a checkpoint that is due. The ranks decide together."""
        self.trainer.check_finite()
        due = time.monotonic() - self._saved > _SECONDS_BETWEEN_CHECKPOINTS
        signals, dues = zip(*self.ranks.collect((stop.signal_number, due)), strict=True)
        if any(signals) or any(dues):
            self.trainer.agree_on_statistics()
            self._save_checkpoint()
        if any(signals):
            self.ranks.wait()  # A launcher may kill the rank that writes once another has exited.
            raise Interrupted(
                f"Stopped after {self.trainer.updates:,} of {self.trainer.total_steps:,} steps. "
                f"The same command resumes from {self.run.folder}.",
                max(signals),
            )

    def _finish(self) -> None:
        validation = self.trainer.finish()
        self._save_model()
        result = self._result(validation)
        if self.ranks.is_first:
            self.run.write_result(result)
            self.run.checkpoint_path.unlink()
        self.ranks.wait()

    def _result(self, validation: dict[str, Score]) -> dict[str, Any]:
        trainer, splits = self.trainer, self.trainer.splits
        scores = {"validation": validation, "test": trainer.model.score(splits.test, "Testing", self.ranks)}
        sets = {"train": splits.train, "validation": splits.validation, "test": splits.test}
        return {
            "selection": trainer.selection.name,
            "selected_step": trainer.selection.step,
            **{split: accuracies(by_domain) for split, by_domain in scores.items()},
            "per_class": {
                split: {name: score.per_class(splits.classes) for name, score in by_domain.items()}
                for split, by_domain in scores.items()
            },
            "robustness": None
            if splits.test
            else measure_robustness(trainer.model, splits.validation.values(), self.ranks),
            "uses_target_knowledge": trainer.config.exclude_target_style,
            "pseudo_domains": trainer.pseudo_domains,
            "data": {
                "name": splits.name,
                "domains": splits.domains,
                "classes": splits.classes,
                "fingerprint": splits.fingerprint,
                "training_fingerprint": splits.training_fingerprint,
                "images": {
                    split: {name: len(images) for name, images in sets[split].items()} for split in sets
                },
                "findings": splits.findings.counts(),
            },
            "config": trainer.config.identity(),
            "seconds": round(time.monotonic() - self._started, 2),
            "versions": {"python": python_version()}
            | {name: version(name) for name in ("pmdg", "torch", "timm", "numpy", "numba", "pillow")},
            "hardware": describe_hardware(trainer.device) | {"processes": self.ranks.count},
        }

    def _save_checkpoint(self) -> None:
        if self.ranks.is_first:
            context = {
                "fingerprint": self.trainer.splits.training_fingerprint,
                "seconds": time.monotonic() - self._started,
            }
            write_checkpoint(self.trainer.state() | context, self.run.checkpoint_path)
        self._saved = time.monotonic()

    def _save_model(self) -> None:
        if self.ranks.is_first:
            save(self.trainer.model, self.trainer.backbone, self.run.model_path)

    def _write_log(self) -> None:
        if self.ranks.is_first:
            self.run.write_metrics(self.trainer.records)
            if self.trainer.config.tensorboard:
                write_tensorboard(self.trainer.records, self.run.folder / "tensorboard")


def changed_data(run: Run) -> PmdgError:
    return PmdgError(
        f"The data has changed since the run in {run.folder} began. "
        "Choose another --out, or delete that folder."
    )
