"""The time and peak memory of a program, from its start to its exit."""

import subprocess
import sys
import time
from contextlib import suppress
from tempfile import TemporaryFile
from typing import NamedTuple

import psutil


class Measurement(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def measure(*arguments: object) -> Measurement:
    """Runs Python with `arguments`. Its child processes count with the memory that they do not share."""
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        started = time.perf_counter()
        child = psutil.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=errors)
        peak = workers = polls = 0
        while child.poll() is None:
            with suppress(psutil.Error):  # It has just ended.
                if polls % 100 == 0:  # Reading what a process shares is slow.
                    workers = sum(each.memory_full_info().uss for each in child.children(recursive=True))
                peak = max(peak, child.memory_info().rss + workers)
            polls += 1
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            print(errors.read(), file=sys.stderr)
            raise subprocess.CalledProcessError(child.returncode, child.args)
        return Measurement(seconds, peak / 1e9, output.read())


def measure_pmdg(*arguments: object) -> Measurement:
    return measure("-m", "pmdg", *arguments)
