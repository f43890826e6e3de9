"""One writer at a time for a file or a folder."""

import errno
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from priorseg.core.errors import InputError
from priorseg.io.files import check_reach

_LONGEST_INSIDE = 60  # characters of a result's file, while it is being written
_held: set[tuple[int, Path]] = set()


@contextmanager
def locked(target: Path, *, folder: bool = False) -> Iterator[None]:
    """Refuse other writers of `target` during the block. The system lets go however the process ends.

    The thread that holds a lock may take it again.
    """
    check_reach(target, _LONGEST_INSIDE if folder else len(".lock-"))
    lock = target / ".priorseg-lock" if folder else target.with_name(f".lock-{target.name}")
    lock.parent.mkdir(parents=True, exist_ok=True)
    holder = threading.get_ident(), lock.resolve()
    if holder in _held:
        yield
        return
    try:
        file = lock.open("a")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error
    with file:
        if not _taken(file.fileno(), lock):
            raise InputError(f"Another run is writing to {target}; wait for it, or choose another output.")
        _held.add(holder)
        try:
            yield
        finally:
            _held.remove(holder)
            if sys.platform == "win32":  # it removes no open file, so the next holder's is safe too
                file.close()
            with suppress(OSError):
                lock.unlink()


def _taken(descriptor: int, lock: Path) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            return True
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(descriptor), lock.stat())  # its last holder may just have removed it
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN, errno.ENOENT)  # else a file system without locks
