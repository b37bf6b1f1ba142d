"""Sends a run's losses and scores to an experiment tracker: `python tracker.py DATA RUN`.

This one logs to TensorBoard. For another, put `wandb.log(event.values, step=event.step)` or
`mlflow.log_metrics(event.values, step=event.step)` into `log`.
"""

import sys

from torch.utils.tensorboard import SummaryWriter

import pmdg

data, out = sys.argv[1:]
with SummaryWriter(f"{out}-logs") as writer:

    def log(event: pmdg.Event) -> None:
        for name, value in event.values.items():
            writer.add_scalar(name, value, event.step)

    pmdg.train(data, out=out, recipe="demo", steps=20, callback=log)
