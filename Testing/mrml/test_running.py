import importlib
import sys
import threading

import pytest

from priorseg.core.errors import Cancelled, PriorSegError
from priorseg.core.grid import Grid
from priorseg.mrml.running import compute
from priorseg.mrml.scene import new_outputs
from priorseg.mrml.segments import add_segmentation
from priorseg.mrml.tables import add_table


def test_the_caller_hears_from_silent_work_and_can_stop_it():
    release, ended, heard = threading.Event(), threading.Event(), []

    def work(report):
        report(0.5, "half")
        release.wait(10)
        try:
            report(0.6, "more")
        except Cancelled:
            ended.set()

    def progress(fraction, message):
        heard.append((threading.current_thread(), message))
        if heard.count((threading.main_thread(), "half")) == 3:
            raise Cancelled

    with pytest.raises(Cancelled):
        compute(work, progress)
    release.set()
    assert ended.wait(10)


def test_a_failure_while_adding_outputs_leaves_none(scene):
    count = scene.GetNumberOfNodes()
    with pytest.raises(MemoryError), new_outputs("result"):
        add_table("table", ["a"], [[1]])
        add_segmentation("labels", Grid.upright((2, 2, 2)))
        raise MemoryError
    assert scene.GetNumberOfNodes() == count


@pytest.mark.parametrize("progress", [None, lambda *_: None])
def test_a_missing_scikit_learn_is_explained(monkeypatch, progress):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(PriorSegError, match="pip_install"):
        compute(lambda _: importlib.import_module("sklearn"), progress)


def test_exit_waits_for_abandoned_work():
    assert compute(lambda report: threading.current_thread().daemon, lambda fraction, message: None) is False
