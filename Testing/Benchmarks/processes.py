"""A whole process's time and peak memory. Nothing large is imported, as a child starts from its parent's peak."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

PRIORSEG = [sys.executable, "-m", "priorseg"]


class Cost(NamedTuple):
    """`processor` seconds include those of its workers, and `megabytes` are the largest process's peak."""

    seconds: float
    megabytes: float
    output: str
    processor: float


def measured(command, cwd, **environment):
    began = time.perf_counter()
    words = [str(word) for word in command]
    with subprocess.Popen(words, cwd=cwd, env=os.environ | environment, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - began, megabytes, output, usage.ru_utime + usage.ru_stime)
