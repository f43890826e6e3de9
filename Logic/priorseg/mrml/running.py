"""Running the numerical part of a job while the calling thread stays free for its progress callback."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from priorseg.core.errors import Cancelled
from priorseg.core.progress import Progress
from priorseg.mrml.libraries import explaining_missing_library

HEARTBEAT_SECONDS = 0.04


@explaining_missing_library()
def compute[Answer](work: Callable[[Progress | None], Answer], progress: Progress | None) -> Answer:
    """Return `work(report)`, which must not touch the scene or Qt.

    With a callback, the work goes to a thread, and `progress` gets its latest report on the calling thread many times
    a second, however seldom the work reports. So it may redraw a window. If it raises, so does this call, at once;
    the work then ends at its next report.
    """
    if progress is None:
        return work(None)
    latest = (0.0, "Working")
    abandoned = threading.Event()
    outcome: Future[Answer] = Future()

    def report(fraction: float, message: str) -> None:
        nonlocal latest
        if abandoned.is_set():
            raise Cancelled
        latest = fraction, message

    def run() -> None:
        try:
            outcome.set_result(work(report))
        except BaseException as error:
            outcome.set_exception(error)

    # No daemon: Python's exit must wait for abandoned work to reach its next report, as killing it inside compiled
    # code aborts Slicer.
    threading.Thread(target=run, name="priorseg", daemon=False).start()
    try:
        while not outcome.done():
            # Waiting here hands over the GIL, which Slicer's event loop would keep.
            wait([outcome], HEARTBEAT_SECONDS)
            progress(*latest)
        progress(*latest)
    finally:
        abandoned.set()
    return outcome.result()
