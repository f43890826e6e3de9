"""Working on several cases, or the parts of one, at once; and keeping BLAS on one thread.

The methods make thousands of small matrix products. Threads gain nothing on those, and on a busy machine each product
waits for a thread that is not running, which makes a segmentation ten times slower.
"""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import SimpleITK as sitk

_MOST_THREADS = 4  # more would only wait for the interpreter
_WORTH_SHARING = 200_000  # elements; fewer are done before a helper wakes
_lock = threading.Lock()
_limits = ExitStack()
_users = _helping = 0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel[Item, Outcome](work: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """Like `map`, on threads. The caller's thread draws the `items`, a few ahead, so they may report and cancel."""
    count = min(usable_cores(), _MOST_THREADS)
    pending: deque[Future[Outcome]] = deque()
    with ThreadPoolExecutor(count) as threads:
        for item in items:
            pending.append(threads.submit(work, item))
            if len(pending) > count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def shared_out[Item, Outcome](work: Callable[[Item], Outcome], items: Sequence[Item], elements: int) -> list[Outcome]:
    """Like `map`, for the parts of one step on so many array `elements`, with the help of any core that is free.

    Nothing queues for a helper, so calls may nest. SimpleITK's number of threads limits this as well.
    """
    global _helping
    if elements < _WORTH_SHARING or len(items) < 2:
        return [work(item) for item in items]
    most = min(usable_cores(), sitk.ProcessObject.GetGlobalDefaultNumberOfThreads(), _MOST_THREADS) - 1
    with _lock:
        helpers = max(min(most - _helping, len(items) - 1), 0)
        _helping += helpers
    waiting, done = enumerate(items), {}

    def take_turns() -> None:
        for place, item in waiting:
            done[place] = work(item)

    def release(_: object) -> None:
        global _helping
        with _lock:
            _helping -= 1

    futures = [_helpers(os.getpid()).submit(take_turns) for _ in range(helpers)]
    for future in futures:
        future.add_done_callback(release)
    take_turns()
    for future in futures:
        if not future.cancel():  # on a busy machine, it may not even have begun
            future.result()
    return [done[place] for place in range(len(items))]


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """One pool for each `process`, since threads do not survive a fork."""
    return ThreadPoolExecutor(_MOST_THREADS - 1)


class Pool(NamedTuple):
    """One BLAS library's number of threads."""

    get: Callable[[], int]
    set: Callable[[int], object]


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context or decorator. The limit is the whole process's, so it holds until the last user leaves."""
    global _users
    with _lock:
        if not _users:
            for pool in _pools():
                _limits.callback(pool.set, pool.get())
                pool.set(1)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()


@cache
def _pools() -> list[Pool]:
    import scipy.linalg  # noqa: F401  # scipy brings a BLAS of its own, which must be loaded to be found

    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:  # Slicer does not bundle it
        return list(wheel_pools())
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [Pool(library.get_num_threads, library.set_num_threads) for library in libraries]


def wheel_pools() -> Iterator[Pool]:
    """The OpenBLAS inside numpy's wheel and that inside scipy's, which are what Slicer has."""
    import numpy
    import scipy

    for package in (Path(numpy.__path__[0]), Path(scipy.__path__[0])):
        for file in (*package.with_suffix(".libs").glob("*openblas*"), *package.glob(".dylibs/*openblas*")):
            library = ctypes.CDLL(str(file))
            for prefix, suffix in product(("scipy_", ""), ("64_", "")):  # the names differ between releases
                get, set_ = (f"{prefix}openblas_{verb}_num_threads{suffix}" for verb in ("get", "set"))
                if hasattr(library, get):
                    yield Pool(library[get], library[set_])
                    break
