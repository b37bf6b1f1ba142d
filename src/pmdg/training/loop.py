"""Takes a trainer through its steps in a run folder: when to evaluate, save and stop."""

import time
from contextlib import closing
from dataclasses import asdict
from typing import Any

from pmdg.errors import Interrupted
from pmdg.inference.storage import save
from pmdg.progress import progress, say
from pmdg.runs import Run
from pmdg.runtime.signals import StopRequest, deferred_signals
from pmdg.training.checkpoint import write_checkpoint
from pmdg.training.inputs import check_unchanged
from pmdg.training.trainer import Trainer
from pmdg.training.work import Work

_SECONDS_BETWEEN_CHECKPOINTS = 300
# Reading the loss makes the host wait for a GPU, so there it is read only now and then.
_GPU_STEPS_BETWEEN_CHECKS = 20


class Loop:
    """Every rank runs it, and only the first writes."""

    def __init__(self, trainer: Trainer, work: Work, run: Run) -> None:
        self.trainer, self.work, self.run, self.ranks = trainer, work, run, work.ranks
        self._saved = time.monotonic()

    def resume(self, state: dict[str, Any]) -> None:
        recorded = state.get("fingerprints") or {"training": state["fingerprint"]}  # Format 1 has only that.
        check_unchanged(self.run, recorded, self.work.fingerprints)
        self.trainer.load_state(state)
        self.work.logged_steps = state.get("logged_steps", {})
        self.work.started -= state["seconds"]
        self.work.log_evaluations(self.run, self.trainer.records)
        say(f"Resuming after {self.trainer.updates:,} of {self.trainer.total_steps:,} steps.")

    def train(self) -> None:
        trainer = self.trainer
        steps = trainer.remaining_steps
        check_every = 1 if trainer.device.type == "cpu" else _GPU_STEPS_BETWEEN_CHECKS
        with (
            deferred_signals() as stop,
            closing(trainer.loader.batches(steps)) as batches,
            progress("Training", trainer.total_steps, "steps", done=trainer.updates) as bar,
        ):
            for step, batch in zip(steps, batches, strict=True):
                learning_rate = trainer.algorithm.learning_rate
                self.work.notify_of_step(step, trainer.update(batch) | {"learning_rate": learning_rate})
                bar.advance()
                if step % self.work.plan.eval_every == 0 or step == steps[-1]:
                    self._evaluate()
                if trainer.selection.ends_training:
                    say(f"SWAD ends training at step {step}: the validation loss has left its valley.")
                    return
                if step % check_every == 0 or step == steps[-1]:
                    self._check(stop)

    def _evaluate(self) -> None:
        record = self.trainer.evaluate()
        self._save_checkpoint()
        self.work.log_evaluations(self.run, self.trainer.records)
        self.work.notify_of_evaluation(record)
        is_selected = self.trainer.selection.step == record["step"]
        # A frozen run is soon over, and its backbone takes longer to write than its steps take to train.
        if is_selected and self.ranks.is_first and not self.trainer.config.freeze_backbone:
            save(self.trainer.model, self.work.plan.backbone, self.run.model_path)
        validation = ", ".join(f"{name} {value:.1%}" for name, value in record["validation"].items())
        loss = f"training loss {record['losses']['loss']:.3f}, " if "loss" in record["losses"] else ""
        step = f"{record['step']:>{len(str(self.trainer.total_steps))}}"
        say(f"step {step}: {loss}held-out accuracy on {validation}")

    def _check(self, stop: StopRequest) -> None:
        """Looks for a NaN, a signal and a checkpoint that is due. The ranks decide together."""
        self.trainer.check_finite()
        due = time.monotonic() - self._saved > _SECONDS_BETWEEN_CHECKPOINTS
        signals, dues = zip(*self.ranks.collect((stop.signal_number, due)), strict=True)
        if any(signals) or any(dues):
            self.trainer.average_batch_norm_statistics()
            self._save_checkpoint()
        if any(signals):
            self.ranks.wait()  # A launcher may kill the rank that writes once another has exited.
            raise Interrupted(
                f"Stopped after {self.trainer.updates:,} of {self.trainer.total_steps:,} steps. "
                f"The same command resumes from {self.run.folder}.",
                max(signals),
            )

    def _save_checkpoint(self) -> None:
        if self.ranks.is_first:
            # Until the end, the targets matter only to a log that tracks them.
            idle = () if self.trainer.config.track_targets else ("data", "test")
            context = {
                "fingerprints": {
                    name: each for name, each in self.work.fingerprints.items() if name not in idle
                },
                "logged_steps": self.work.logged_steps,
                "domains": asdict(self.work.domains),
                "seconds": time.monotonic() - self.work.started,
            }
            write_checkpoint(self.trainer.state() | context, self.run.checkpoint_path)
        self._saved = time.monotonic()
