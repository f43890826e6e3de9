"""Reviewing a bone scan's findings in the scene, and comparing two reviewed scans."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from priorseg.batch.cohort.cohort import follow_saved
from priorseg.core.errors import InputError
from priorseg.core.progress import Progress
from priorseg.core.types import Array, FilePath
from priorseg.findings.decisions import logged, undone
from priorseg.findings.follow_up import compare_bone_scans
from priorseg.findings.review import Findings
from priorseg.findings.spots import HotSpot
from priorseg.findings.storage import from_json, save_findings, to_json
from priorseg.findings.tables import region_table, spot_table
from priorseg.mrml.bone_scans import dicom_source_of, picture_of, stacked
from priorseg.mrml.bone_views import LESIONS, REJECTED, ViewNodes, draw_regions, show_segments, view_nodes
from priorseg.mrml.results import ANSWER, FINDINGS, FOLLOW_UP, Origin
from priorseg.mrml.running import compute
from priorseg.mrml.scene import Node, link, linked, new_outputs
from priorseg.mrml.segments import LABEL_TAG, segment_masks, segments_of, set_segment, tag_of
from priorseg.mrml.space import flipped
from priorseg.mrml.tables import add_table, for_display, set_table
from priorseg.mrml.terminology import LESION
from priorseg.mrml.volumes import Placement, add_volume
from priorseg.report.bone_scan import write_bone_report

_FIRST_COLUMNS = {"name", "bone_scan_index", "value_unit", "lesion", "view", "region"}
_REJECTED_COLOUR = (0.3, 0.7, 1.0)


class BoneReview:
    """The `findings` of a result, kept in step with its segmentations and tables.

    Every method first takes in what was changed in Segment Editor, and ends by rewriting the nodes. Each change is
    logged as a decision of the `reader`. A lesion's number is the one in the list, the tables and the report.
    """

    def __init__(self, result: Node, findings: Findings | None = None, reader: str = "") -> None:
        self.result = result
        self.reader = reader
        self.views = view_nodes(result)
        self._publish(findings or self._drawn(self._stored()))

    @property
    def scan_name(self) -> str:
        return next(iter(self.views.values())).frame.node.GetName().removesuffix(" anterior")

    def update(self) -> None:
        """Follow corrections of the regions and of the hot spots' outlines."""
        self._edit(lambda findings: findings)

    def accept(self, spot: int) -> None:
        """Count the lesion with this number, in both views."""
        self._edit(lambda findings: findings.with_decision(spot, True))

    def reject(self, spot: int) -> None:
        self._edit(lambda findings: findings.with_decision(spot, False))

    def add(self, view: str, x: int, y: int) -> int:
        """Grow a lesion at column `x` and row `y` of a view, and return its number."""
        self._edit(lambda findings: findings.with_spot_at(view, x, y))
        return _spot_at(self.findings, view, x, y).lesion

    def renumber(self, lesion: int, number: int) -> None:
        self._edit(lambda findings: findings.with_number(lesion, number))

    def confirm(self) -> None:
        """Record that a person agrees with all the hot spots."""
        self._edit(Findings.confirmed)

    def confirm_normal(self) -> None:
        """Reject every lesion, and confirm that."""
        self._edit(Findings.without_lesions)

    def mark(self, mark: str) -> None:
        """Mark the scan "flagged" for a second look, or "unusable"; an empty `mark` clears it."""
        self._edit(lambda findings: findings.with_mark(mark))

    def set_weights(self, name: str) -> None:
        self._edit(lambda findings: findings.with_weights(name))

    def undo(self) -> None:
        """Take back the last decision that still stands."""
        self.update()
        self._publish(self._undone(), regions=True)

    def save_report(self, path: FilePath) -> None:
        self.update()
        write_bone_report(self.findings, path, f"Bone scan: {self.scan_name}", self._about())

    def save(self, folder: FilePath) -> None:
        """Write the findings' files, as the command line does. In a cohort's folder, its tables follow."""
        self.update()
        save_findings(self.findings, folder)
        follow_saved(Path(folder))

    def save_captures(self, folder: FilePath, source: FilePath | None = None) -> None:
        """Write the annotated views and the report as DICOM, for the study of `source` or else of the scan's file."""
        from priorseg.batch.cohort.export import write_captures

        self.update()
        source = source or self.dicom_source
        if not source:
            raise InputError("This scan did not come from a DICOM file, so there is no study to file pictures in.")
        write_captures(replace(self.findings, name=self.scan_name), source, folder)

    @property
    def dicom_source(self) -> str | None:
        return dicom_source_of([view.frame.node for view in self.views.values()])

    def show_rejected(self, visible: bool) -> None:
        for view in self.views.values():
            show_segments(view.spots, [REJECTED], visible)

    def position(self, view: str, x: int, y: int) -> Array:
        """A pixel's place in RAS."""
        return flipped(self.views[view].frame.grid.to_world([0, y, x]))

    def pixel_at(self, view: str, point: Sequence[float]) -> tuple[int, int]:
        """The column and row of a point in RAS."""
        _, y, x = np.rint(self.views[view].frame.grid.to_index(flipped(np.array(point))))
        return int(x), int(y)

    def _about(self) -> dict[str, str]:
        return {}

    def _kept(self, before: Findings, edited: Findings) -> Findings:
        return logged(before, edited, self.reader)

    def _undone(self) -> Findings:
        return undone(self.findings, self.reader)

    def _edit(self, change: Callable[[Findings], Findings]) -> None:
        self.views = view_nodes(self.result)
        before = self.findings
        if self.result.GetAttribute(FINDINGS) != self._text:  # another review of this result has changed it
            before = self._stored()
        self._publish(self._kept(before, change(self._drawn(before))))

    def _stored(self) -> Findings:
        images = {name: picture_of(view.frame) for name, view in self.views.items()}
        labels = {name: _region_labels(view) for name, view in self.views.items()}
        return replace(from_json(self.result.GetAttribute(FINDINGS), images, labels), name=self.scan_name)

    def _drawn(self, stored: Findings) -> Findings:
        """With the regions and the outlines as the segmentations now have them."""
        findings = stored
        for name, view in self.views.items():
            if not np.array_equal(labels := _region_labels(view), stored.views[name].region_labels):
                findings = findings.with_labels(name, labels)
            drawn = [mask[0] for _, mask in segment_masks(view.spots, view.frame.grid, [LESIONS])]
            if drawn:  # a deleted segment is drawn again
                findings = _with_outlines(findings, list(_spots(stored, name, True)), name, drawn[0])
        return findings

    def _publish(self, findings: Findings, regions: bool = False) -> None:
        self.findings, self._text = findings, to_json(findings)
        self.result.SetAttribute(FINDINGS, self._text)
        self.result.SetAttribute(ANSWER, findings.summary())
        for name, view in self.views.items() if regions else ():
            if not np.array_equal(_region_labels(view), findings.views[name].region_labels):
                frames = {key: one.frame for key, one in self.views.items() if one.regions is view.regions}
                draw_regions(view.regions, findings, frames)
        for node in {view.spots for view in self.views.values()}:
            frames = {name: view.frame for name, view in self.views.items() if view.spots is node}
            grid = next(iter(frames.values())).whole
            is_new = REJECTED not in segments_of(node)
            for key, accepted, colour in ((LESIONS, True, None), (REJECTED, False, _REJECTED_COLOUR)):
                masks = {f: _mask(_spots(findings, name, accepted), f.grid.shape[1:]) for name, f in frames.items()}
                set_segment(node, key, stacked(masks), grid, LESION._replace(colour=colour or LESION.colour))
            if is_new:
                node.GetDisplayNode().SetSegmentVisibility(REJECTED, False)
        uptake = "geometric_mean" if len(self.views) == 2 else f"{next(iter(self.views))}_mean"
        for role, table in (("regionTable", region_table(findings)), ("spotTable", spot_table(findings))):
            if node := linked(self.result, role):
                set_table(node, *for_display(table, {uptake, *_FIRST_COLUMNS}))


def _spots(findings: Findings, view: str, accepted: bool) -> Iterator[HotSpot]:
    return (spot for spot in findings.spots if spot.view == view and spot.accepted == accepted)


def _spot_at(findings: Findings, view: str, x: int, y: int) -> HotSpot:
    spot = findings.spot_at(view, x, y)
    if spot is None:
        raise InputError("No hot spot could be grown there; click on its brightest part.")
    return spot


def _mask(spots: Iterable[HotSpot], shape: tuple[int, ...]) -> Array:
    mask = np.zeros(shape, bool)
    for spot in spots:
        mask[tuple(spot.pixels.T)] = True
    return mask


def _region_labels(view: ViewNodes) -> Array:
    """A view's regions as they now stand. Segments that the user added are no regions of the model's."""
    values = {key: int(tag) for key, one in segments_of(view.regions).items() if (tag := tag_of(one, LABEL_TAG))}
    labels = np.zeros(view.frame.grid.shape[1:], np.uint8)
    for key, mask in segment_masks(view.regions, view.frame.grid, values):
        np.copyto(labels, values[key], where=mask[0])
    return labels


def _with_outlines(findings: Findings, accepted: list[HotSpot], view: str, drawn: Array) -> Findings:
    """The findings with the hot spots that `drawn` shows in a view where `accepted` were drawn."""
    if np.array_equal(drawn, _mask(accepted, drawn.shape)):
        return findings
    owners = np.zeros(drawn.shape, int)
    for index, spot in enumerate(accepted, 1):
        owners[tuple(spot.pixels.T)] = index
    owners *= drawn
    patches = ndimage.label(drawn, np.ones((3, 3)))[0]
    fresh = []
    for label, box in enumerate(ndimage.find_objects(patches), 1):
        patch = patches[box] == label
        known = owners[box] * patch
        if known.any():  # painted pixels join the nearest hot spot that they touch
            nearest = ndimage.distance_transform_edt(known == 0, return_distances=False, return_indices=True)
            owners[box][patch] = known[tuple(nearest)][patch]
        else:
            fresh.append(patches == label)
    for index, spot in enumerate(accepted, 1):
        outline = owners == index
        if not np.array_equal(outline, _mask([spot], drawn.shape)):
            findings = findings.with_outline(spot.lesion, outline, view)
    for outline in fresh:
        y, x = map(int, ndimage.maximum_position(ndimage.distance_transform_edt(outline)))
        findings = findings.with_spot_at(view, x, y)
        findings = findings.with_outline(_spot_at(findings, view, x, y).lesion, outline, view)
    return findings


def compare(earlier_node: Node, later_node: Node, progress: Progress | None = None) -> Node:
    """A table of the lesions' changes, linked to `anteriorDifference` and `posteriorDifference` on the later scan."""
    if earlier_node is later_node:
        raise InputError("The earlier and the later result are the same; choose two.")
    earlier, later = BoneReview(earlier_node), BoneReview(later_node)
    origin = Origin(FOLLOW_UP, later_node, earlier_node)
    found = compute(lambda _: compare_bone_scans(earlier.findings, later.findings), progress)
    name = f"{earlier.scan_name} to {later.scan_name} follow-up"
    table = for_display(found.table(), ("change", "region", "view"))
    # One scale, or the noise of a view in which nothing changed would look like disease.
    reach = max(float(np.abs(sitk.GetArrayViewFromImage(one)).max()) for one in found.difference.values()) / 2
    with new_outputs(name, later_node):
        node = add_table(name, *table)
        for view, difference in found.difference.items():
            on_view = Placement(later.views[view].frame.grid)
            volume = add_volume(f"{name} {view} difference", difference, on_view, (-reach, reach))
            volume.GetDisplayNode().SetAndObserveColorNodeID("vtkMRMLColorTableNodeFileDivergingBlueRed.txt")
            link(node, f"{view}Difference", volume)
        origin.record(node, found, found.summary())
    return node
