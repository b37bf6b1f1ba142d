"""However a run is broken off, the same call ends with exactly the weights and log of an unbroken one."""

import errno
import itertools
import os
import signal
import subprocess
import time

import pytest
from training.tiny import PMDG, TINY, assert_same_run, flags

import pmdg
from pmdg.data import ImageSet
from pmdg.errors import Interrupted, PmdgError
from pmdg.training.trainer import Trainer


def break_off(monkeypatch, shapes, out, options, number=signal.SIGINT, after=7):
    update = Trainer.update

    def update_then_signal(trainer, batch):
        losses = update(trainer, batch)
        if trainer.updates == after:
            signal.raise_signal(number)
        return losses

    with monkeypatch.context() as patch, pytest.raises(Interrupted, match=f"after {after} of"):
        patch.setattr(Trainer, "update", update_then_signal)
        pmdg.train(shapes, out=out, **options)


@pytest.mark.parametrize(("number", "after"), [(signal.SIGINT, 7), (signal.SIGTERM, 1), (signal.SIGINT, 12)])
def test_a_signal_saves_and_stops(monkeypatch, capsys, shapes, finished, tmp_path, number, after):
    handler = signal.getsignal(number)
    break_off(monkeypatch, shapes, tmp_path, TINY, number, after)
    assert signal.getsignal(number) == handler
    assert_same_run(pmdg.train(shapes, out=tmp_path, **TINY), finished)
    assert f"Resuming after {after} of 12" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "DANN", "pseudo_domains": "RC+CM+TA", "hp": {"mlp_dropout": 0.5}},
        {"swad": True, "freeze_bn": True, "eval_every": 2},
        {
            "steps": None,
            "epochs": 2,
            "optimizer": "sgd",
            "schedule": "cosine",
            "warmup_steps": 9,
            "keep": "last",
        },
    ],
    ids=str,
)
def test_everything_with_state_resumes(monkeypatch, shapes, tmp_path, options):
    break_off(monkeypatch, shapes, tmp_path / "broken", TINY | options, after=6)
    runs = [pmdg.train(shapes, out=tmp_path / name, **TINY | options) for name in ("broken", "unbroken")]
    assert_same_run(*runs)


def test_a_full_disk_at_every_write(monkeypatch, shapes, finished, tmp_path):
    for failing_write in itertools.count():
        writes, out = itertools.count(), tmp_path / str(failing_write)

        def fsync(descriptor, writes=writes, failing_write=failing_write):
            if next(writes) >= failing_write:
                os.ftruncate(descriptor, 10)
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                pmdg.train(shapes, out=out, **TINY)
                break
            except OSError as error:
                assert error.filename.startswith(str(out))
        assert_same_run(pmdg.train(shapes, out=out, **TINY), finished)
    assert failing_write > 10


def test_kill_9(shapes, tmp_path):
    options, run = TINY | {"steps": 80}, pmdg.Run(tmp_path / "killed")
    command = [*PMDG, "train", shapes, "--out", run.folder, *flags(options)]
    with subprocess.Popen(command) as process:
        while len(run.metrics) < 3 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert not run.finished
    assert_same_run(*(pmdg.train(shapes, out=out, **options) for out in (run.folder, tmp_path / "unbroken")))


def test_a_damaged_checkpoint_is_named(monkeypatch, shapes, tmp_path):
    break_off(monkeypatch, shapes, tmp_path, TINY)
    path = pmdg.Run(tmp_path).checkpoint_path
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2 : len(contents) // 2 + 4096] = bytes(4096)
    path.write_bytes(contents)
    with pytest.raises(PmdgError, match=r"checkpoint\.pt is damaged"):
        pmdg.train(shapes, out=tmp_path, **TINY)


def test_two_trainings_cannot_share_a_folder(shapes, tmp_path):
    with pmdg.Run(tmp_path).locked(), pytest.raises(PmdgError, match="Another process"):
        pmdg.train(shapes, out=tmp_path, **TINY)


def test_a_failing_loader_thread_is_an_error(monkeypatch, shapes, tmp_path):
    monkeypatch.setattr(ImageSet, "__getitem__", lambda images, index: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pmdg.train(shapes, out=tmp_path, **TINY)
