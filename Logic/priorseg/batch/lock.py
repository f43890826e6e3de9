"""One run at a time in an output folder."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from priorseg.core.errors import InputError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock. The system releases it however the process ends, so none is ever stale."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".priorseg-lock").open("a") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):  # anything else is a file system without locks
                raise InputError(f"Another run is writing to {folder}; wait for it, or use another folder.") from error
        yield
