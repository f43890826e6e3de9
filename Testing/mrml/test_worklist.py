from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import slicer

import priorseg
from priorseg.batch.cohort.sample import write_sample_study
from priorseg.mrml.bone_worklist import open_worklist


def test_scans_take_turns_in_one_set_of_nodes_and_decisions_are_on_disk_at_once(scene, make, tmp_path):
    with ThreadPoolExecutor(1) as here:
        priorseg.run_batch(priorseg.BoneJob(), write_sample_study(tmp_path / "in"), tmp_path / "out", executor=here)
    worklist = open_worklist(tmp_path / "out")
    first, nodes = worklist.review, scene.GetNumberOfNodes()
    with pytest.raises(priorseg.InputError, match="name as the reader"):
        first.confirm()
    worklist.reader = "AB"
    first.confirm_normal()
    assert priorseg.load_findings(tmp_path / "out/A-1").summary() == first.findings.summary()
    assert first.findings.lesion_count == 0

    second = worklist.next_unread()
    assert (second.scan, scene.GetNumberOfNodes()) == ("A-2", nodes)
    view = second.views["posterior"]
    saved = priorseg.load_findings(tmp_path / "out/A-2").views["posterior"].region_labels
    assert np.array_equal(make.mask(view.regions, "skull", view.frame.node)[0], saved == 1)
    with pytest.raises(priorseg.InputError, match="no longer in the scene"):
        first.confirm()

    worklist.undo()
    assert (worklist.review.scan, priorseg.load_findings(tmp_path / "out/A-1").lesion_count) == ("A-1", 1)
    worklist.close()
    assert not list(slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))

    for _ in range(2):  # Slicer numbers a name that the scene has ever had
        worklist = open_worklist(tmp_path / "out")
        for name, view in worklist.review.views.items():
            assert (view.frame.node.GetName(), view.regions.GetName()) == (f"A-1 {name}", f"A-1 {name} regions")
    worklist.close()
