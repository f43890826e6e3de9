"""Undoing a slip of Slicer's on Linux, where it lowers its main thread's priority in place of a background thread's."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def restore_priority() -> None:
    """Give the main thread the priority that the older threads still have. Linux lets only some users raise one."""
    if sys.platform == "linux" and "SLICER_BACKGROUND_THREAD_PRIORITY" not in os.environ:
        with suppress(OSError):
            threads = [int(thread.name) for thread in Path("/proc/self/task").iterdir()]
            os.setpriority(os.PRIO_PROCESS, os.getpid(), min(os.getpriority(os.PRIO_PROCESS, one) for one in threads))
