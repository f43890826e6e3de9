"""Keeping BLAS on one thread.

The methods make thousands of small matrix products. Threads gain nothing on those, and on a busy machine each product
waits for a thread that is not running, which makes a segmentation ten times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_limits = ExitStack()
_users = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context or decorator. The limit is the whole process's, so it holds until the last user leaves."""
    global _users
    with _lock:
        if not _users and _controller() is not None:
            _limits.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  # scipy brings a BLAS of its own, which must be loaded to be found

    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:  # Slicer does not bundle it
        return None
    return ThreadpoolController()
