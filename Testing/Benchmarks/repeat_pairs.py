"""`register` with its defaults on two scans of one person: accuracy, status and processor time.

python repeat_pairs.py DATA_FOLDER/repeats [--cone-beams CASES.csv] [--days CASES.csv] [--sets stomach liver ...]
"""

import argparse
import csv
import json
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import priorseg
from priorseg.core.measures import dice

PELVIS = {"bladder": 1, "prostate": 2, "rectum": 3}
TRUST_BINS = (0.5, 0.75, 0.9, 1.0)
ERRORS_BY_TRUST = defaultdict(list)


@dataclass(frozen=True)
class Scan:
    name: str
    image: sitk.Image
    labels: sitk.Image | None
    points: dict[str, list[float]]

    def changed(self, note, change):
        return replace(self, name=f"{self.name} {note}", image=change(self.image), labels=change(self.labels))


def read_scan(folder, row):
    labels = sitk.ReadImage(folder / row["labels"]) if row["labels"] else None
    marks = json.loads((folder / row["landmarks"]).read_text())["markups"][0] if row.get("landmarks") else {}
    points = {point["label"]: point["position"] for point in marks.get("controlPoints", [])}
    return Scan(row["id"], sitk.ReadImage(folder / row["image"]), labels, points)


def pairs(table):
    """(fixed, moving): each later scan of a patient, and the first."""
    with table.open() as rows:
        for _, own in groupby(csv.DictReader(rows), lambda row: row.get("patient")):
            scans = (read_scan(table.parent, row) for row in own)
            source = next(scans)
            yield from ((scan, source) for scan in scans)


def with_air(scan):
    def padded(image):
        return sitk.ConstantPad(image, (80, 80, 0), (80, 80, 0), -1000 if image is scan.image else 0)

    return scan.changed("in air", padded)


def stomach(table):
    for cone_beam, ct in pairs(table):
        for one, other in ((cone_beam, ct), (with_air(cone_beam), with_air(ct))):
            yield from ((one, other), (other, one))


def moved_sarcoma(table):
    """The MR's header is turned by 8 degrees and shifted by 20 mm, in seeded directions."""
    random = np.random.default_rng(0)
    for ct, mr in pairs(table):
        axis, shift = (vector / np.linalg.norm(vector) for vector in random.normal(size=(2, 3)))
        centre = mr.image.TransformContinuousIndexToPhysicalPoint([n / 2 for n in mr.image.GetSize()])
        motion = sitk.VersorRigid3DTransform(axis.tolist(), np.radians(8), (20 * shift).tolist(), centre)
        yield ct, mr.changed("moved", lambda image, motion=motion: sitk.TransformGeometry(image, motion))


def with_contrast(scan, added):
    """The agent settles: it adds 0.7 of `added` HU at the bladder's front and 1.3 at its back."""
    bladder = sitk.GetArrayFromImage(scan.labels) == PELVIS["bladder"]
    rows = np.flatnonzero(bladder.any((0, 2)))
    depth = np.interp(np.arange(bladder.shape[1]), rows[[0, -1]], [0.7, 1.3])[:, None]
    agent = ndimage.uniform_filter(added * depth * bladder, (1, 3, 3))
    image = sitk.GetImageFromArray((sitk.GetArrayFromImage(scan.image) + agent).astype(np.float32))
    image.CopyInformation(scan.image)
    return replace(scan, name=f"{scan.name} +{added}", image=image)


def contrast(table):
    for (today, plan), added in zip(pairs(table), (100, 200, 300, 400), strict=False):
        yield from ((with_contrast(today, added), plan), (today, with_contrast(plan, added)))


def with_couch(scan, shift):
    """What lies outside the body is `shift` mm to one side, or with None is gone."""
    values = sitk.GetArrayFromImage(scan.image)
    pieces = ndimage.label(ndimage.binary_opening(values > -400, np.ones((1, 5, 5))))[0]
    body = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    body = np.array([ndimage.binary_fill_holes(plane) for plane in ndimage.binary_dilation(body)])
    around = np.where(body, -1000, values)
    around = -1000 if shift is None else np.roll(around, round(shift / scan.image.GetSpacing()[0]), 2)
    image = sitk.GetImageFromArray(np.where(body, values, around).astype(values.dtype))
    image.CopyInformation(scan.image)
    return replace(scan, name=f"{scan.name} couch {shift}", image=image)


def couch(table):
    for (today, plan), shift in zip(pairs(table), (60, None, None, -60), strict=False):
        yield today, with_couch(plan, shift)


def overlaps(**values):
    def score(found, fixed, moving):
        carried, drawn = (sitk.GetArrayFromImage(one) for one in (found.warp_labels(moving.labels), fixed.labels))
        return {name: dice(carried == value, drawn == value) for name, value in values.items()}

    return score


def point_errors(move, fixed, moving):
    shared = fixed.points.keys() & moving.points.keys()
    return {name: np.linalg.norm(np.subtract(move(fixed.points[name]), moving.points[name])) for name in shared}


def by_place(errors):
    """The mean error of the points whose names differ only in their numbers."""
    places = defaultdict(list)
    for name, error in errors.items():
        places[name.rstrip("0123456789") + " mm"].append(error)
    return {place: np.mean(places[place]) for place in sorted(places)}


def landmark_errors(found, fixed, moving):
    errors = point_errors(found.fixed_to_moving.TransformPoint, fixed, moving)
    for name, error in errors.items():
        trust = found.trust.EvaluateAtPhysicalPoint(fixed.points[name])
        ERRORS_BY_TRUST[next(top for top in TRUST_BINS if trust <= top)].append(error)
    return by_place(errors)


def all_sets(repeats, cone_beams, days):
    sets = {
        "stomach": (stomach(repeats / "pancreas-cbct/cases.csv"), overlaps(stomach=1)),
        "sarcoma": (pairs(repeats / "sarcoma-ct-mr/cases.csv"), overlaps(tumour=1)),
        "moved-sarcoma": (moved_sarcoma(repeats / "sarcoma-ct-mr/cases.csv"), overlaps(tumour=1)),
        "heart": (pairs(repeats / "heart-phases/cases.csv"), overlaps(left=1, right=3)),
        "lung": (pairs(repeats / "lung-followup/cases.csv"), landmark_errors),
        "liver": (pairs(repeats / "liver-4dmr/cases.csv"), landmark_errors),
    }
    if cone_beams:
        sets["cone-beams"] = pairs(cone_beams), overlaps(**PELVIS)
        sets["couch"] = couch(cone_beams), overlaps(**PELVIS)
    if days:
        sets |= {"days": (islice(pairs(days), 4), overlaps(**PELVIS)), "contrast": (contrast(days), overlaps(**PELVIS))}
    return sets


def measure(name, cases, score):
    rows = []
    for fixed, moving in cases:
        began = time.process_time()
        found = priorseg.register(fixed.image, moving.image)
        seconds = time.process_time() - began
        rows.append(score(found, fixed, moving) | {"seconds": seconds})
        figures = ", ".join(f"{key} {value:.3f}" for key, value in rows[-1].items())
        print(f"  {fixed.name} <- {moving.name}: {figures}, {found.status}", *found.reasons, flush=True)
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    print(name, *(f"| {key}: mean {np.mean(v):.3f}, median {np.median(v):.3f}" for key, v in columns.items()))
    for top in sorted(ERRORS_BY_TRUST):
        errors = ERRORS_BY_TRUST.pop(top)
        print(f"  trust up to {top}: {len(errors)} points, {np.mean(errors):.1f} mm")


def measure_organs(table, stranger):
    """`segment_organ` with a model of the first scan alone, or of a `stranger`'s CT."""
    cases = list(pairs(table))
    source = read_scan(stranger, {"id": "", "image": "ct.nrrd", "labels": "labels.nrrd"}) if stranger else cases[0][1]
    for name, value in PELVIS.items():
        model = priorseg.train_organ([source.image], [source.labels == value])
        found = [priorseg.segment_organ(scan.image, model) for scan, _ in cases]
        drawn = [sitk.GetArrayFromImage(scan.labels) == value for scan, _ in cases]
        scores = np.array(list(map(dice, (sitk.GetArrayFromImage(one.labels) > 0 for one in found), drawn)))
        flagged = np.array([one.status != "ok" for one in found])
        passed, doubted = scores[~flagged].round(2), scores[flagged].round(2)
        print(f"{name}: median {np.median(scores):.3f}; ok {passed}, flagged {doubted}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repeats", type=Path)
    parser.add_argument("--cone-beams", type=Path, help="a simulated plan and its cone beams")
    parser.add_argument("--days", type=Path, help="simulated CT days")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--organs", action="store_true", help="run segment_organ on the cone beams instead")
    parser.add_argument("--stranger", type=Path, help="with --organs, train on this patient's folder")
    args = parser.parse_args()
    if args.organs:
        measure_organs(args.cone_beams, args.stranger)
        return
    sets = all_sets(args.repeats, args.cone_beams, args.days)
    for name in args.sets or sets:
        measure(name, *sets[name])


if __name__ == "__main__":
    main()
