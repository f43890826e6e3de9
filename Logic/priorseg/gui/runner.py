"""Running one job at a time with a progress bar and a Cancel button."""

import logging
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import qt
import slicer

from priorseg.core.errors import Cancelled, PriorSegError
from priorseg.core.progress import Progress, part
from priorseg.mrml.libraries import ScikitLearnMissing, install_scikit_learn
from priorseg.mrml.running import compute

_CONSENT = (
    "These cases are of several patients, and learning from them needs scikit-learn. Download it from PyPI (about "
    "10 MB) and install it into Slicer? Slicer's own packages stay as they are."
)
_REDRAW_SECONDS = 0.7  # each change of the bar has Qt compose the whole window again, views and all
_CONTROLS = {"views": "Views, under Advanced", "pixel-size": "Pixel size, under Advanced", "label": "Organ"}


class Message(NamedTuple):
    text: str = ""
    is_problem: bool = False


class Runner:
    """`form` is disabled once a job reports, and the rest of Slicer stays in use. `done` is called after each."""

    def __init__(self, form: Any, done: Callable[[], None]) -> None:
        self._form = form
        self._done = done
        self.busy = self._cancelled = False
        self._next_redraw = 0.0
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
        self.busy = True
        self._cancelled = False
        try:
            tell(Message(self._with_libraries(job) or ""))
        except Cancelled:
            tell(Message("Cancelled; nothing was changed."))
        except PriorSegError as error:
            tell(Message(_naming_controls(str(error)), True))
        except OSError as error:
            tell(Message(f"{error.filename}: {error.strerror}." if error.filename else str(error), True))
        except MemoryError:
            tell(Message("There is too little memory; close other programs, or crop the images.", True))
        except Exception as error:
            logging.exception("PriorSeg met an unexpected error")
            tell(Message(f"An unexpected error stopped the job ({error}); the application log has the details.", True))
        finally:
            self.busy = False
            self._form.enabled = True
            self.bar.hide()
            self._done()

    def _with_libraries(self, job: Callable[[Progress], str | None]) -> str | None:
        try:
            return job(self._report)
        except ScikitLearnMissing:
            if not slicer.util.confirmOkCancelDisplay(_CONSENT, "Install scikit-learn?"):
                raise Cancelled from None

        def install(report: Progress | None) -> None:
            part(report)(0, "Installing scikit-learn")
            install_scikit_learn()

        try:
            compute(install, self._report)
        except Cancelled:  # stopping pip could leave half a package
            raise PriorSegError("The job is cancelled, but scikit-learn is still being installed.") from None
        return job(self._report)

    def _report(self, fraction: float, message: str) -> None:
        if self.bar.isHidden() or time.monotonic() > self._next_redraw:
            self._next_redraw = time.monotonic() + _REDRAW_SECONDS
            self._progress.format = f"{message.replace('%', ' percent')}  %p%"
            self._progress.value = round(100 * fraction)
        self._form.enabled = False
        self.bar.show()
        slicer.app.processEvents()
        if self._cancelled:
            raise Cancelled


def _naming_controls(sentence: str) -> str:
    """The readers' advice names the command line's options."""
    return re.sub(rf"(?<= )--({'|'.join(_CONTROLS)})\b", lambda option: _CONTROLS[option[1]], sentence)
