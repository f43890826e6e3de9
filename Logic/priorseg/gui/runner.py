"""Running one job at a time with a progress bar and a Cancel button."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import qt
import slicer

from priorseg.core.errors import Cancelled, PriorSegError
from priorseg.core.progress import Progress


class Message(NamedTuple):
    text: str = ""
    is_problem: bool = False


class Runner:
    """`form` is disabled once a job reports, and the rest of Slicer stays in use. `done` is called after each."""

    def __init__(self, form: Any, done: Callable[[], None]) -> None:
        self._form, self._done = form, done
        self.busy = self._cancelled = False
        self.bar = qt.QWidget()
        self._progress = qt.QProgressBar()
        self._progress.setRange(0, 100)
        self.cancel_button = qt.QPushButton("Cancel")
        self.cancel_button.clicked.connect(lambda: self.cancel())
        row = qt.QHBoxLayout(self.bar)
        row.addWidget(self._progress, 1)
        row.addWidget(self.cancel_button)
        self.bar.hide()
        slicer.app.connect("lastWindowClosed()", self.cancel)

    def cancel(self) -> None:
        self._cancelled = True

    def run(self, job: Callable[[Progress], str | None], tell: Callable[[Message], None]) -> None:
        """Run `job(progress)`, and `tell` what it returned or what went wrong."""
        if self.busy:
            return
        self.busy, self._cancelled = True, False
        try:
            tell(Message(job(self._report) or ""))
        except Cancelled:
            tell(Message("Cancelled; nothing was changed."))
        except PriorSegError as error:
            tell(Message(str(error), True))
        except OSError as error:
            tell(Message(f"{error.filename}: {error.strerror}." if error.filename else str(error), True))
        except MemoryError:
            tell(Message("There is too little memory; close other programs, or crop the images.", True))
        except Exception as error:
            logging.exception("PriorSeg met an unexpected error")
            tell(Message(f"An unexpected error stopped the job ({error}); the application log has the details.", True))
        finally:
            self.busy, self._form.enabled = False, True
            self.bar.hide()
            self._done()

    def _report(self, fraction: float, message: str) -> None:
        self._progress.value = round(100 * fraction)
        self._progress.format = f"{message.replace('%', ' percent')}  %p%"
        self._form.enabled = False
        self.bar.show()
        slicer.app.processEvents()
        if self._cancelled:
            raise Cancelled
