"""Hot spots, the Bone Scan Index and follow-up on marked scans: hotspots.py CASES.csv [PART ...]

The boxes are in hotspots.csv beside the table. The parts are:
  curve       sensitivity against false spots, beside a plain threshold, and the index of scans with no abnormal box
  planted     three lesions of known size added to those scans: their index, and follow-up after a change of pose
  widespread  the same with twenty lesions, for the index alone
  speed       segmenting with findings, and writing every output, in processor time
"""

import argparse
import csv
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import SimpleITK as sitk
from bone_cases import as_scan, read_cases
from scipy import ndimage
from scipy.special import expit

import priorseg
from priorseg.bonescan.model import shipped_model
from priorseg.bonescan.scan import VIEWS
from priorseg.findings.boxes import LesionBox, sensitivity_and_false_spots
from priorseg.findings.candidates import find_candidates
from priorseg.findings.detection import decided, outlined_spots, unexplained
from priorseg.findings.levels import ratios as log_ratios
from priorseg.findings.levels import zones
from priorseg.findings.model import shipped_hot_spot_model
from priorseg.findings.normal import AtlasScan, in_shape_of
from priorseg.findings.physiology import Physiology
from priorseg.findings.prostheses import without_cold_bone

FALSE_SPOTS = (0.25, 0.5, 1, 1.5, 2, 3, 4, 6)
PIXEL = 2.4  # mm, assumed
SITES = {
    ("skull",): 11.1, ("thoracic spine",): 6.5, ("lumbar spine",): 4.9, ("sacrum",): 3.1, ("sternum",): 0.7,
    ("ribs",): 8.5, ("scapula",): 3.9, ("humerus", "distal humerus"): 5.5, ("ilium", "ischium and pubis"): 10.5,
    ("proximal femur", "femoral shaft", "distal femur"): 15.0,
}  # fmt: skip
"""Where lesions are planted, with ICRP 145's weights. The expected index does not use the product's code."""


def marked_cases(table, count):
    """Per scan, its views (2, rows, columns) and its abnormal boxes."""
    with table.open(newline="") as cases, table.with_name("hotspots.csv").open(newline="") as marks:
        ids, rows = [row["id"] for row in csv.DictReader(cases)], list(csv.DictReader(marks))
    for case, (views, _) in zip(ids, read_cases(table, count), strict=False):
        own = [row for row in rows if row["id"] == case and row["label"] == "abnormal"]
        sides = ("x", "y", "width", "height")
        yield views, [LesionBox(VIEWS[row["view"] == "post"], *(float(row[side]) for side in sides)) for row in own]


def segment(views):
    return priorseg.segment_bone_scan(as_scan(views))


def every_spot(findings):
    """The spots down to a probability that no threshold would use."""
    model, skeleton, views = shipped_hot_spot_model(), shipped_model(), findings.views
    normal = in_shape_of(skeleton.mean, model.normal)
    scan, ratio = without_cold_bone(AtlasScan.of(views), log_ratios(views, normal), zones(skeleton), normal)
    candidates = find_candidates(scan, normal, skeleton)
    spots = outlined_spots(views, scan, candidates, model.probabilities(candidates, scan, normal), 0.01)
    return unexplained(spots, views, Physiology.of(views, ratio))


def bright_peaks(result, by_region):
    """The baseline: peaks in the skeleton, outside bladder and kidneys, by height over the tissue or their region."""
    for name, view in result.views.items():
        smoothed = ndimage.gaussian_filter(view.smoothed, 1.5)
        labels, organs = map(sitk.GetArrayFromImage, (view.regions, view.organs))
        peaks = (smoothed == ndimage.maximum_filter(smoothed, 7)) & (labels > 0) & (organs == 0)
        means = np.bincount(labels.ravel(), smoothed.ravel()) / np.maximum(np.bincount(labels.ravel()), 1)
        for y, x in np.argwhere(peaks):
            height = smoothed[y, x] / (means[labels[y, x]] if by_region else 1)
            yield SimpleNamespace(view=name, x=x, y=y, height=height, accepted=True)


def curve(cases):
    boxes, found, ours, plain, relative, chances = [], [], [], [], [], []
    for views, own in cases:
        result = segment(views)
        boxes.append(own)
        found.append(SimpleNamespace(spots=result.findings.spots, index=result.findings.index.total))
        chances.append(result.findings.scan_probability)
        ours.append(every_spot(result.findings))
        plain.append(list(bright_peaks(result, by_region=False)))
        relative.append(list(bright_peaks(result, by_region=True)))
    sensitivity, false = sensitivity_and_false_spots(boxes, [one.spots for one in found])
    print(f"{len(boxes)} scans, {sum(map(len, boxes))} boxes: sensitivity {sensitivity:.3f}, {false:.2f} false a scan")
    learned = shipped_hot_spot_model().curve
    strict = learned[learned[:, 2] <= 1, 0].min()
    sensitivity, false = sensitivity_and_false_spots(boxes, [decided(spots, strict) for spots in ours])
    print(f"at {strict:.3f}, one false spot in cross-validation: sensitivity {sensitivity:.3f}, {false:.2f} false")
    for name, marked in (("no abnormal box", False), ("abnormal boxes", True)):
        indices = np.array([one.index for one, own in zip(found, boxes, strict=True) if bool(own) == marked])
        print(f"{name}: median index {np.median(indices):.3f}, zero in {(indices == 0).sum()} of {len(indices)}")
    abnormal, chances = np.array([bool(own) for own in boxes]), np.array(chances)
    area = (1 + np.sign(chances[abnormal, None] - chances[~abnormal]).mean()) / 2
    print(f"scan_probability: AUC {area:.3f}; its mean is {chances.mean():.2f}, and {abnormal.mean():.2f} are abnormal")

    def above(peaks):
        return ([[peak for peak in own if peak.height >= t] for own in peaks] for t in np.geomspace(1.2, 40, 300))

    methods = {
        "PriorSeg": ([decided(spots, t) for spots in ours] for t in expit(np.linspace(-4.6, 7, 300))),
        "Threshold on uptake": above(plain),
        "Threshold on uptake over its region's mean": above(relative),
    }
    curves = {name: [sensitivity_and_false_spots(boxes, one) for one in lists] for name, lists in methods.items()}
    curves["PriorSeg, cross-validated in training"] = shipped_hot_spot_model().curve[:, 1:]
    print("| False spots a scan, at most |", " | ".join(map(str, FALSE_SPOTS)), "|")
    for name, points in curves.items():
        best = (max((s for s, false in points if false <= limit), default=0) for limit in FALSE_SPOTS)
        print(f"| {name} |", " | ".join(f"{one:.2f}" for one in best), "|")


def plant(views, result, rng, count):
    """Add discs of 16 to 36 mm, 2 to 4 times as bright as their bone, with a camera's blur and count noise.

    Returns the views, each lesion's view, row and column, and the expected index.
    """
    labels = np.stack([sitk.GetArrayFromImage(view.regions) for view in result.views.values()])
    organs = np.stack([sitk.GetArrayFromImage(view.organs) for view in result.views.values()])
    rows, columns = np.indices(views.shape[1:], sparse=True)
    offset = np.subtract(*(np.nonzero(one)[1].mean() for one in (labels[1, :, ::-1], labels[0])))
    at_joint = np.isin(labels, [region.label for region in result.regions if "distal" in region.name])
    added, places, expected = np.zeros(views.shape), [], 0.0
    while len(places) < count:
        bones, weight = list(SITES.items())[rng.integers(len(SITES))]
        bone = np.isin(labels, [region.label for region in result.regions if region.bone in bones])
        view, row, column = rng.choice(np.argwhere(bone & (organs == 0) & ~at_joint))
        disc = np.hypot(rows - row, columns - column) <= rng.uniform(8, 18) / PIXEL
        gaps = [np.hypot(row - y, column - (x if v == view else views.shape[2] - 1 - x)) for v, y, x in places]
        if bone[view][disc].mean() < 0.9 or min(gaps, default=np.inf) < 25:
            continue
        height = rng.uniform(1, 3) * views[view][disc].mean()
        behind = np.roll(disc[:, ::-1], -round(offset), 1)
        added[view] += height * ndimage.gaussian_filter(disc.astype(float), 4.2 / PIXEL)
        added[1 - view] += 0.35 * height * ndimage.gaussian_filter(behind.astype(float), 5.5 / PIXEL)
        places.append((view, row, column))
        expected += weight * disc.sum() / bone.sum((1, 2)).max()
    return (views + rng.poisson(added)).astype(np.float32), places, expected


def reposed(views, rng):
    """The patient turned up to 3 degrees, moved up to 30 mm and bent by about 7 mm, with new gain and more noise."""
    shape = views.shape[1:]
    centre, angle = np.reshape(shape, (2, 1, 1)) / 2, np.radians(rng.uniform(-3, 3))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    bend = np.stack([ndimage.zoom(rng.normal(0, 7 / PIXEL, (8, 4)), np.divide(shape, (8, 4))) for _ in range(2)])
    shift = rng.uniform(-1, 1, (2, 1, 1)) * [[[30]], [[12]]] / PIXEL
    at = np.tensordot(turn, np.indices(shape) - centre, 1) + centre + shift + bend
    front, back = (ndimage.map_coordinates(view, at, float, order=1) for view in (views[0], views[1, :, ::-1]))
    gain = rng.uniform(0.7, 1.4)
    return (gain * rng.poisson(2 * np.stack([front, back[:, ::-1]])) / 2).astype(np.float32), at


def planted(cases):
    rng, ratios, outlined, tally = np.random.default_rng(0), [], [], Counter()
    for views in (views for views, boxes in cases if not boxes):
        before = segment(views)
        with_lesions, places, expected = plant(views, before, rng, 3)
        automatic = by_hand = segment(with_lesions).findings
        ratios.append((automatic.index.total - before.findings.index.total) / expected)
        for view, row, column in places:
            by_hand = by_hand.with_spot_at(VIEWS[view], column, row)
        shares = (by_hand.index.by_lesion[by_hand.spot_at(VIEWS[v], x, y).lesion] for v, y, x in places)
        outlined.append(sum(shares) / expected)
        moved, at = reposed(with_lesions, rng)
        after = segment(moved)
        forwards, backwards = priorseg.compare_bone_scans(before, after), priorseg.compare_bone_scans(after, before)
        new = {change.later for change in forwards.changes if change.change == "new"}
        gone = {change.earlier for change in backwards.changes if change.change == "gone"}
        own = set()
        for view, row, column in places:
            sources = at[:, :, ::-1] * [[[1]], [[-1]]] + [[[0]], [[at.shape[2] - 1]]] if view else at
            y, x = np.unravel_index(np.hypot(sources[0] - row, sources[1] - column).argmin(), at.shape[1:])
            spot = after.findings.spot_at(VIEWS[view], x, y)
            lesion = spot.lesion if spot and spot.accepted else None
            own.add(lesion)
            tally.update(planted=1, found=lesion is not None, new=lesion in new, gone=lesion in gone)
        tally.update(scans=1, other_new=len(new - own))
        unchanged = priorseg.compare_bone_scans(automatic, after).counts
        tally.update(changed_by_pose_alone=unchanged["new"] + unchanged["gone"], persisting=unchanged["persisting"])
    print(f"rise in index / expected: {spread(ratios)}")
    print(f"the same for the planted lesions' own outlines, accepted by hand if missed: {spread(outlined)}")
    print(dict(tally))


def widespread(cases):
    rng, found, ratios = np.random.default_rng(0), [], []
    for views in (views for views, boxes in cases if not boxes):
        with_lesions, places, expected = plant(views, segment(views), rng, 20)
        findings = segment(with_lesions).findings
        found += [bool(spot and spot.accepted) for spot in (findings.spot_at(VIEWS[v], x, y) for v, y, x in places)]
        ratios.append(findings.index.total / expected)
    print(f"found {sum(found)} of {len(found)}; index / expected: {spread(ratios)}")


def spread(ratios):
    low, middle, high = np.percentile(ratios, [25, 50, 75])
    within = (np.abs(np.subtract(ratios, 1)) <= 0.2).sum()
    return f"median {middle:.2f}, quartiles {low:.2f} and {high:.2f}, {within} of {len(ratios)} within 20%"


def speed(cases):
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for views, _ in cases:
            times = [time.process_time()]
            result = segment(views)
            findings = result.findings
            times.append(time.process_time())
            result.save(folder)
            priorseg.write_bone_report(findings, Path(folder) / "report.html")
            seconds.append(np.diff([*times, time.process_time()]))
    steps = np.column_stack([seconds, np.sum(seconds, 1)])[1:]  # the first scan loads the models
    for name, own in zip(("segmenting and finding lesions", "index, tables, files", "all"), steps.T, strict=True):
        print(f"{name}: median {1000 * np.median(own):.1f} ms, longest {1000 * own.max():.1f} ms")


def main():
    parts = {part.__name__: part for part in (curve, planted, widespread, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--count", type=int)
    args = parser.parse_args()
    for name in args.parts:
        parts[name](marked_cases(args.cases, args.count))


if __name__ == "__main__":
    main()
