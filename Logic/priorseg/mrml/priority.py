"""Undoing a slip of Slicer's on Linux, where it lowers its main thread's priority in place of a background thread's."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def restore_priority() -> None:
    """Give the main thread the priority that the older threads still have; or, where Linux forbids that, them its own.

    Linux shares the processors among programs' sessions first. Within Slicer's, threads of a higher priority would
    take its whole share from the main thread, for which they then wait.
    """
    if sys.platform != "linux" or "SLICER_BACKGROUND_THREAD_PRIORITY" in os.environ:
        return
    with suppress(OSError):
        threads = [int(thread.name) for thread in Path("/proc/self/task").iterdir()]
        priorities = {thread: os.getpriority(os.PRIO_PROCESS, thread) for thread in threads}
        try:
            os.setpriority(os.PRIO_PROCESS, os.getpid(), min(priorities.values()))
        except PermissionError:
            for thread in threads:
                os.setpriority(os.PRIO_PROCESS, thread, priorities[os.getpid()])
