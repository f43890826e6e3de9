"""A whole process's time and peak memory. Nothing large is imported, as a child starts from its parent's peak."""

import os
import subprocess
import sys
import time

PRIORSEG = [sys.executable, "-m", "priorseg"]


def measured(command, cwd):
    """Seconds, the peak resident megabytes of the largest process, and the output."""
    began = time.perf_counter()
    with subprocess.Popen([str(word) for word in command], cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output
