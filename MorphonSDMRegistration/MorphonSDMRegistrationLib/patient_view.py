"""The view beside a cohort's scan: its patient's visits side by side, the index over time, and each lesion's course."""

from functools import cache
from typing import Any

import ctk
import PIL.Image
import qt
import slicer

from priorseg.batch.cohort.patients import Patient
from priorseg.findings.review import Findings
from priorseg.gui.layout import PATIENT_VIEW
from priorseg.report.bone_scan import doubts, printed_regions
from priorseg.report.pages import element, table
from priorseg.report.patient import index_curve, lesions_by_visit

_STYLE = (
    "td, th { padding: 0 3px; font-size: small } td { white-space: nowrap } "
    ".doubt { color: #d9531e; font-weight: bold }"
)


class PatientView:
    """A patient of one scan has the uptake of its regions here instead."""

    def __init__(self) -> None:
        self.widget = qt.QSplitter(qt.Qt.Vertical)
        self.widget.styleSheet = "background: white; color: black"
        self.visits, self.curve, self.text = _scaled_picture(), _scaled_picture(), qt.QTextBrowser()
        self.text.document.defaultStyleSheet = _STYLE
        for part in (self.visits, self.curve, self.text):
            self.widget.addWidget(part)
        self.widget.setSizes([470, 150, 230])
        self._shown: object = None
        self._factory = slicer.qSlicerSingletonViewFactory()
        self._factory.setTagName(PATIENT_VIEW)
        self._factory.setWidget(self.widget)
        slicer.app.layoutManager().registerViewFactory(self._factory)

    def show(self, patient: Patient, findings: Findings) -> None:
        history = patient.history
        if self._shown == (subject := history if patient.is_followed else (history, findings)):
            return
        self._shown = subject
        self.visits.visible = self.curve.visible = patient.is_followed
        if patient.is_followed:
            self.visits.pixmap = _pixmap(patient.picture())
            self.curve.pixmap = _pixmap(index_curve(history))
            parts = [element("b", history.summary()), doubts(history.verdict), table(*lesions_by_visit(history))]
        else:
            parts = [doubts(history.verdict), element("b", "Mean uptake per pixel"), table(*printed_regions(findings))]
        self.text.html = "".join(parts)

    def clear(self) -> None:
        self._shown = None
        self.visits.visible = self.curve.visible = False
        self.text.clear()


@cache
def patient_view() -> PatientView:
    """The layout can hold only one."""
    return PatientView()


def _scaled_picture() -> Any:
    label = ctk.ctkThumbnailLabel()
    label.text, label.transformationMode = "", qt.Qt.SmoothTransformation
    label.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Ignored)
    return label


def _pixmap(picture: PIL.Image.Image) -> Any:
    pixmap = qt.QPixmap()
    pixmap.loadFromData(qt.QByteArray(b"P6 %d %d 255 " % picture.size + picture.tobytes()), "PPM")
    return pixmap
