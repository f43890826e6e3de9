"""A result belongs to its inputs: the scene records which they were, and finds the result again from them.

Nothing else remembers a result. The windows ask `results_for` with what is selected.
"""

import json
import zlib
from typing import Any

import numpy as np

from priorseg.mrml.scene import Node, all_linked, in_scene, link, linked, links, nodes_of
from priorseg.mrml.segments import source_volume, voxel_counts
from priorseg.mrml.space import voxels

ORGANS, ATLAS, REGISTRATION, BONE_SCAN, FOLLOW_UP = "organs", "atlas", "registration", "bone scan", "follow-up"
"""The jobs. Their inputs: a volume; a volume; fixed and moving; one or two views; the later and the earlier result."""
COURSE = "course"
"""Its input is a day's volume."""

STATUS = "PriorSeg.Status"
FINDINGS = "PriorSeg.Findings"
ANSWER = "PriorSeg.Answer"
_REASONS = "PriorSeg.Reasons"
_REMARKS = "PriorSeg.Remarks"
_ACCEPTED = "PriorSeg.Accepted"
_JOB = "PriorSeg.Job"
_CHECKSUMS = "PriorSeg.InputChecksums"
_RANK = "PriorSeg.Rank"
_OPENINGS = {"ok": "No check raised a doubt.", "review": "Review this result.", "failed": "This result failed."}
_known_checksums: dict[int, int] = {}  # by an image's time of modification, which no other image shares


class Origin:
    """A job and its inputs, as they were when it read them. Slicer stays in use while it runs."""

    def __init__(self, job: str, *inputs: Node) -> None:
        self._job = job
        self._inputs = [node for node in inputs if node is not None]
        self._checksums = checksums(self._inputs)

    def mark(self, node: Node) -> None:
        """Make `node` the result of these inputs, in a way that survives saving."""
        link(node, "inputs", *self._inputs)
        node.SetAttribute(_CHECKSUMS, self._checksums)
        node.SetAttribute(_JOB, self._job)

    def record(self, node: Node, result: Any, answer: str = "") -> None:
        """`mark` the node, and keep with it the result's verdict, and its answer as a sentence."""
        self.mark(node)
        node.SetAttribute(STATUS, result.status)
        node.SetAttribute(_REASONS, " ".join(result.reasons))
        node.SetAttribute(_REMARKS, " ".join(result.remarks))
        node.SetAttribute(ANSWER, answer)
        prefer(node)


def verdict(result: Node) -> tuple[str, str]:
    """The doubts about a result, and what is merely worth knowing. An older scene has its remarks among the reasons."""
    status, remarks = result.GetAttribute(STATUS), result.GetAttribute(_REMARKS) or ""
    judged = f"{_OPENINGS[status]} {result.GetAttribute(_REASONS) or ''}".strip()
    return ("", f"{judged} {remarks}".strip()) if status == "ok" else (judged, remarks)


def set_accepted(result: Node, accepted: bool) -> None:
    """Record a person's word on a segmentation as it now stands. A later edit takes it back."""
    result.SetAttribute(_ACCEPTED, json.dumps(voxel_counts(result)) if accepted else "")


def is_accepted(result: Node) -> bool:
    return json.loads(result.GetAttribute(_ACCEPTED) or "null") == voxel_counts(result)


def all_results(job: str | None = None) -> list[Node]:
    """The results of one job or of all; the one that was made or preferred last comes last."""
    kinds = ("vtkMRMLSegmentationNode", "vtkMRMLTransformNode", "vtkMRMLTableNode")
    found = [node for kind in kinds for node in nodes_of(kind) if node.GetAttribute(STATUS)]
    for node in found:
        if not node.GetAttribute(_JOB):
            _adopt(node)
    return sorted((node for node in found if node.GetAttribute(_JOB) and job in (None, job_of(node))), key=_rank)


def results_for(job: str, *inputs: Node) -> list[Node]:
    """Those of `all_results` that were made from just these nodes, with the content that they have now."""
    return [node for node in all_results(job) if is_result_for(node, job, *inputs)]


def is_result_for(node: Node, job: str, *inputs: Node) -> bool:
    """Whether `results_for` would list this node, without a search of the scene."""
    given = [one for one in inputs if one is not None]
    is_theirs = given and node and node.GetAttribute(STATUS) and job_of(node) == job and inputs_of(node) == given
    return bool(is_theirs) and in_scene(node) and node.GetAttribute(_CHECKSUMS) == checksums(given)


def prefer(result: Node) -> None:
    """Put a result last among those of its inputs."""
    others = [node for node in all_results(job_of(result)) if node is not result]
    rivals = [_rank(node) for node in others if inputs_of(node)[:1] == inputs_of(result)[:1]]
    if rivals and _rank(result) <= max(rivals):
        result.SetAttribute(_RANK, str(max(rivals) + 1))


def job_of(result: Node) -> str:
    return result.GetAttribute(_JOB)


def inputs_of(result: Node) -> list[Node]:
    """Those that are still in the scene."""
    return all_linked(result, "inputs")


def parts_of(result: Node) -> list[Node]:
    """A result's node, and the segmentations, surfaces, volumes and tables that it links to."""
    others = [node for role in links(result) if role != "inputs" for node in all_linked(result, role)]
    return [result, *(node for node in others if node.IsA("vtkMRMLDisplayableNode") or node.IsA("vtkMRMLTableNode"))]


def _rank(result: Node) -> int:
    return int(result.GetAttribute(_RANK) or 0)


def checksums(nodes: list[Node]) -> str:
    """A node can be given other content, as a sequence's is at each step; and a review changes a result's."""
    return " ".join(str(_checksum(node)) for node in nodes)


def _checksum(node: Node) -> int:
    if not node.IsA("vtkMRMLVolumeNode"):
        return zlib.crc32(f"{node.GetAttribute(FINDINGS)}{node.GetAttribute(ANSWER)}".encode())
    image = node.GetImageData()
    if image is None or image.GetPointData().GetScalars() is None:
        return 0
    if image.GetMTime() not in _known_checksums:
        # A sum over slices, since Slicer reverses those of some volumes on loading.
        _known_checksums[image.GetMTime()] = sum(zlib.crc32(np.ascontiguousarray(one).data) for one in voxels(image))
    return _known_checksums[image.GetMTime()]


def _adopt(node: Node) -> None:
    """Find the inputs of a result in a scene of the first release, which recorded them in a way for each job."""
    if node.GetAttribute(FINDINGS):
        views = [source_volume(node), linked(node, "anteriorVolume"), linked(node, "posteriorVolume")]
        Origin(BONE_SCAN, *dict.fromkeys(views)).mark(node)
    elif fixed := linked(node, "fixed"):
        # Only the transform's name tells the moving volume; Slicer numbers a second run's.
        names = (node.GetName(), node.GetName().rpartition("_")[0])
        moving = [one for one in nodes_of("vtkMRMLVolumeNode") if f"{one.GetName()} to {fixed.GetName()}" in names]
        if len(moving) == 1:
            Origin(REGISTRATION, fixed, *moving).mark(node)
    elif volume := linked(node, "volume"):
        Origin(ATLAS if linked(node, "atlas") or linked(node, "volumes") else ORGANS, volume).mark(node)
