"""Settings for runs that take a second, and ways to compare and start them."""

import sys

import torch
from safetensors.torch import load_file

from pmdg.data import load_splits
from pmdg.recipes import configure
from pmdg.runtime.device import choose_device
from pmdg.runtime.ranks import Ranks
from pmdg.training.plan import complete
from pmdg.training.trainer import Trainer

TINY = {
    "source": "studio",
    "backbone": "test_resnet",
    "pretrained": False,
    "image_size": 32,
    "steps": 12,
    "eval_every": 4,
    "batch_size": 4,
    "hp": {"lr": 0.003},
    "device": "cpu",
}
PMDG = [sys.executable, "-m", "pmdg"]


def trainer_for(data, ranks=None, **options):
    config = configure(None, data=data, **TINY | options)
    splits = load_splits(config)
    return Trainer(complete(config, splits), splits, choose_device(config.device), ranks or Ranks())


def flags(options):
    words = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, dict):
            words += [word for key, item in value.items() for word in (f"--{flag}.{key}", str(item))]
        elif value is not None:
            words += [f"--{flag}", str(value)]
    return words


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same_run(run, other):
    assert run.metrics_path.read_bytes() == other.metrics_path.read_bytes()
    assert run.model_path.read_bytes() == other.model_path.read_bytes()


def assert_close_weights(run, other, tolerance):
    torch.testing.assert_close(load_file(run.model_path), load_file(other.model_path), atol=tolerance, rtol=0)
