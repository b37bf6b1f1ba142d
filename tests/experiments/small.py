"""Settings for sweeps of tiny runs, and ways to watch them."""

import time

from pmdg.jobs import PLAN_FILE, Job

SMALL = {
    "backbone": "test_resnet",
    "pretrained": False,
    "image_size": 32,
    "steps": 3,
    "eval_every": 2,
    "batch_size": 4,
    "device": "cpu",
}
ONE_RUN = SMALL | {"source": "studio", "seeds": 0, "pseudo_domains": "Org"}

FAULTY_ALGORITHMS = '''
import os, pathlib, signal, time
from pmdg.algorithms.erm import ERM

class Killed(ERM):
    def forward(self, out):
        os.kill(os.getpid(), signal.SIGKILL)

class Buggy(ERM):
    def forward(self, out):
        return 1 / 0

class Slow(ERM):
    """Crawls for as long as the file `slow` lies beside this module."""
    def forward(self, out):
        if pathlib.Path(__file__).with_name("slow").exists():
            time.sleep(0.5)
        return super().forward(out)
'''


def jobs_in(folder):
    return [Job(path.parent) for path in sorted(folder.glob(f"*/{PLAN_FILE}"))]


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
