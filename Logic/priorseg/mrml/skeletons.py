"""Segmenting a bone scan's nodes, and training a skeleton model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import slicer

from priorseg.batch.cases import read_cases
from priorseg.batch.loading import bone_training_set
from priorseg.bonescan.atlas_space import ATLAS_GRID
from priorseg.bonescan.fitted_view import FittedView
from priorseg.bonescan.model import SkeletonModel
from priorseg.bonescan.training import train_skeleton
from priorseg.core.conversion import to_image
from priorseg.core.progress import Progress, part
from priorseg.core.types import FilePath
from priorseg.findings.review import Findings
from priorseg.findings.segmentation import BoneResult, segment_bone_scan
from priorseg.findings.storage import to_json
from priorseg.morphon.regularisers import DEFAULT_REGULARIZATION
from priorseg.mrml.bone_review import BoneReview
from priorseg.mrml.bone_scans import ViewSlice, scan_from
from priorseg.mrml.bone_views import ViewNodes, add_view_nodes, draw_organs, draw_regions, list_first, record_view
from priorseg.mrml.results import BONE_SCAN, FINDINGS, Origin
from priorseg.mrml.running import compute
from priorseg.mrml.scene import Node, link, linked, new_outputs
from priorseg.mrml.stored_models import model_from
from priorseg.mrml.tables import add_table
from priorseg.mrml.transforms import add_picture_transform
from priorseg.mrml.volumes import Placement, add_volume

TABLES = {"regionTable": "uptake", "spotTable": "hot spot list"}
"""By role, how their names end."""


def train(path: FilePath, modes: int, progress: Progress | None = None) -> SkeletonModel:
    scans, regions = bone_training_set(read_cases(path))
    return compute(lambda report: train_skeleton(scans, regions, modes=modes, progress=report), progress)


def segment(
    volume: Node,
    posterior: Node,
    source: Any,
    regularization: str,
    pixel_size: float | None,
    views: str | None,
    progress: Progress | None = None,
    *,
    maps: bool = True,
) -> Node:
    """The regions on `volume`. It links to `regionTable`, `spotTable`, and to each view's nodes.

    Those are `anteriorVolume`, `anteriorRegions`, `anteriorSpots` (with bladder and kidneys) and, with `maps`,
    `anteriorWarped`, `anteriorCertainty`, `anteriorAtlas` and `anteriorTransform`, which carries that atlas onto the
    view; and the same for `posterior`.
    """
    scan, given = scan_from(volume, posterior, pixel_size, views)
    origin = Origin(BONE_SCAN, volume, posterior)
    model = None if source is None else model_from(source, "skeleton", progress)

    def work(report: Progress | None) -> tuple[BoneResult, str]:
        result = segment_bone_scan(scan, model, regularization, progress=part(report, 0, 0.7))
        part(report)(0.7, "Looking for hot spots")
        return result, to_json(result.findings)

    result, findings = compute(work, progress)
    # The segmentation may find that the views were the other way round.
    frames = {name: next(given[was] for was in given if scan.views[was] is v.image) for name, v in result.views.items()}
    method = f" ({regularization})" * (regularization != DEFAULT_REGULARIZATION)
    # In a full scene Slicer takes long over new nodes and segments, so the window gets its turn between them.
    pause = partial(part(progress), 1, "Drawing the regions")
    with new_outputs(f"{volume.GetName()} skeleton{method}", volume):
        nodes: dict[str, ViewNodes] = {}
        for node in filter(None, (volume, posterior)):
            nodes |= add_view_nodes({name: frame for name, frame in frames.items() if frame.node is node}, method)
            pause()
        main = fill_result(nodes, result.findings, findings, pause)
        with slicer.util.NodeModify(main):
            origin.record(main, result)
            for name, view in nodes.items() if maps else ():
                for role, node in _add_maps(result.views[name], view.frame).items():
                    link(main, f"{name}{role}", node)
            BoneReview(main, result.findings)
        pause()
    list_first(main)
    return main


def fill_result(nodes: dict[str, ViewNodes], findings: Findings, text: str, pause: Callable[[], object] = str) -> Node:
    """Draw the regions, and make the first view's the result that holds the findings' `text`; return that node."""
    first = next(iter(nodes.values()))
    for regions, spots in dict.fromkeys((view.regions, view.spots) for view in nodes.values()):
        frames = {name: view.frame for name, view in nodes.items() if view.regions is regions}
        draw_regions(regions, findings, frames)
        pause()
        draw_organs(spots, findings, frames)
        pause()
    with slicer.util.NodeModify(first.regions):
        first.regions.SetAttribute(FINDINGS, text)
        for name, view in nodes.items():
            record_view(first.regions, name, view)
        for role, kind in TABLES.items():
            if not linked(first.regions, role):
                link(first.regions, role, add_table(f"{first.frame.node.GetName()} {kind}", [], []))
    return first.regions


def _add_maps(view: FittedView, frame: ViewSlice) -> dict[str, Node]:
    name = f"{frame.node.GetName().removesuffix(' ' + view.name)} {view.name}"
    on_view = Placement(frame.grid)
    atlas = to_image(np.expm1(view.model.mean.image([view.name]).bands), ATLAS_GRID)
    return {
        "Warped": add_volume(f"{name} warped atlas", view.warped_atlas, on_view),
        "Certainty": add_volume(f"{name} certainty", view.certainty, on_view),
        "Atlas": add_volume(f"Atlas for {name}", atlas),
        "Transform": add_picture_transform(f"Atlas to {name}", view.to_atlas(), view.grid, frame.grid),
    }
