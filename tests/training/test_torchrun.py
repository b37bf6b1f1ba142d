import json
import subprocess
import sys

import pytest
from safetensors.torch import load_file
from training.tiny import TINY, assert_close_weights, flags

import pmdg
from pmdg.cli import main

# Plain SGD in float32 with frozen BatchNorm: only the order of the sums differs between rank counts.
OPTIONS = TINY | {
    "algorithm": "CORAL",
    "pseudo_domains": "Org+IM+CM+RC",
    "freeze_bn": True,
    "precision": "fp32",
    "optimizer": "sgd",
    "schedule": "cosine",
    "keep": "last",
}

SECOND_RANK_DIES_ONCE = """
import os
from pmdg.cli import main
from pmdg.training.trainer import Trainer

update = Trainer.update

def update_or_die(trainer, batch):
    if (trainer.updates, os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]) == (7, "1", "0"):
        os._exit(9)
    return update(trainer, batch)

Trainer.update = update_or_die
main()
"""


def torchrun(*arguments, restarts=0):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        f"--max-restarts={restarts}",
    ]
    on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return subprocess.run([*launcher, *on_loopback, *arguments], capture_output=True, text=True, timeout=300)


def train_with_a_dying_rank(shapes, folder, restarts):
    (folder / "dies.py").write_text(SECOND_RANK_DIES_ONCE)
    return torchrun(
        folder / "dies.py", "train", shapes, "--out", folder / "run", *flags(OPTIONS), restarts=restarts
    )


@pytest.fixture(autouse=True)
def gloo_on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


@pytest.fixture(scope="module")
def one_process(shapes, tmp_path_factory):
    return pmdg.train(shapes, out=tmp_path_factory.mktemp("one"), **OPTIONS)


def test_two_processes_survive_a_restart_and_match_one(shapes, one_process, tmp_path):
    job = train_with_a_dying_rank(shapes, tmp_path, restarts=1)
    assert job.returncode == 0, job.stderr
    assert "Resuming after 5 of 12" in job.stderr
    assert job.stdout.count("mean of targets") == 1
    run = pmdg.Run(tmp_path / "run")
    assert run.result["hardware"]["processes"] == 2
    assert run.result["per_class"] == one_process.result["per_class"]
    assert_close_weights(run, one_process, 1e-5)


def test_a_dead_rank_fails_the_job_and_one_process_resumes_it(shapes, one_process, tmp_path, capsys):
    assert train_with_a_dying_rank(shapes, tmp_path, restarts=0).returncode != 0
    assert_close_weights(pmdg.train(shapes, out=tmp_path / "run", **OPTIONS), one_process, 1e-5)
    assert "Resuming after 5 of 12" in capsys.readouterr().err


def test_two_processes_fit_the_probe_of_one(shapes, tmp_path):
    options = OPTIONS | {"linear_probe": True, "steps": 1}
    job = torchrun("-m", "pmdg", "train", shapes, "--out", tmp_path / "two", *flags(options))
    assert job.returncode == 0, job.stderr
    runs = pmdg.Run(tmp_path / "two"), pmdg.train(shapes, out=tmp_path / "one", **options)
    two, one = (load_file(run.model_path)["head.weight"] for run in runs)
    # Random features hardly vary, so the fitted weights are large and magnify their rounding.
    assert (two - one).norm() < 1e-4 * one.norm()


def test_sharded_evaluation_counts_each_image_once(one_process):
    job = torchrun("-m", "pmdg", "eval", one_process.folder, "--json", "--device", "cpu")
    printed = json.loads(job.stdout)
    assert printed["images"] == {"studio": 12, "fabric": 48, "ink": 48, "neon": 48}
    assert printed["accuracy"] == one_process.result["validation"] | one_process.result["test"]


def test_shifts_are_shared_out_and_printed_once(one_process, capsys):
    arguments = ["eval", str(one_process.folder), "--suite", "shifts", "--json", "--device", "cpu"]
    main(arguments)
    assert json.loads(torchrun("-m", "pmdg", *arguments).stdout) == json.loads(capsys.readouterr().out)
