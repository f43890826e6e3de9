"""Whether the Bone Scan Index can be trusted: bone_index.py FOLDER [PART ...]

FOLDER holds the case tables lesions-test, test, hard and outside, each as NAME/cases.csv. The parts are:
  regions    whole regions of normal scans made 2 to 4 times as bright, against their weight
  patchy     patches that spread over the marrow, while kidneys and soft tissue fade
  display    positive scans at other gammas, inverted, clipped and compressed
  steady     shifts of a pixel, of all counts and of half of them, and pairs of half the counts
  people     follow-up of one person after a change of pose, and of two people
  flags      the status and index of every scan in test, hard and outside, and the time taken
All changes to scans are simulated. --scans names another table than lesions-test, for tuning.
"""

import argparse
import csv
import io
import time
from collections import Counter
from pathlib import Path

import numpy as np
import PIL.Image
from hotspots import marked_cases, reposed, segment
from scipy import ndimage
from spoiling import grey_levels_per_count

import priorseg

SPINE = {"cervical spine": 1.9, "thoracic spine": 6.5, "lumbar spine": 4.9, "sacrum": 3.1}
PELVIS = SPINE | {("ilium", "ischium and pubis"): 10.5}
AXIAL = PELVIS | {"skull": 11.1, "ribs": 8.5, "sternum": 0.7}
EXTENTS = {"lumbar spine": {"lumbar spine": 4.9}, "spine and pelvis": PELVIS, "axial skeleton": AXIAL}
"""Bones with ICRP 145's weights. The expected index does not use the product's code."""


def mask_of(result, *bones):
    names = {name for bone in bones for name in np.atleast_1d(bone)}
    labels = [region.label for region in result.regions if region.bone in names]
    return np.stack([np.isin(view.region_labels, labels) for view in result.views.values()])


def scaled(views, factor, rng):
    """Each pixel's counts times `factor`, with the count noise that goes with it."""
    gain = grey_levels_per_count(views)
    factor = ndimage.gaussian_filter(factor.astype(float), (0, 1.5, 1.5))
    kept = rng.binomial(np.rint(views / gain).astype(int), factor.clip(0, 1))
    added = rng.poisson(ndimage.gaussian_filter(views / gain, (0, 1.5, 1.5)) * (factor - 1).clip(0))
    return (kept + added).astype(np.float32)


def within(ratios):
    near = np.abs(np.subtract(ratios, 1)) <= 0.2
    others = "".join(f"; normal scan {k + 1} has {ratios[k]:.2f}" for k in np.flatnonzero(~near))
    return f"median {np.median(ratios):.2f} of the expected, {near.sum()} of {len(near)} within 20%{others}"


def regions(cases):
    rng, found = np.random.default_rng(0), {}
    for views in (views for views, boxes in cases if not boxes):
        normal = segment(views)
        for name, weights in EXTENTS.items():
            mask = mask_of(normal, *weights)
            ways = {f"x{factor}": scaled(views, 1 + (factor - 1) * mask, rng) for factor in (2, 3, 4)}
            for way, changed in (ways | {"x3, noise too": views * (1 + 2.0 * mask)}).items():
                found.setdefault(f"{name} {way}", []).append(
                    segment(changed).findings.index.total / sum(weights.values())
                )
    for name, ratios in found.items():
        print(f"{name}: {within(ratios)}")


def patchy(cases):
    rng, found, shares = np.random.default_rng(0), [], (0.1, 0.25, 0.5, 0.75, 1)
    for views in (views for views, boxes in cases if not boxes):
        normal = segment(views)
        field = ndimage.gaussian_filter(rng.normal(size=views.shape[1:]), 7)
        offset = np.subtract(
            *(np.nonzero(one)[1].mean() for one in (mask_of(normal, "ribs")[1, :, ::-1], mask_of(normal, "ribs")[0]))
        )
        field = np.stack([field, np.roll(field, round(offset), 1)[:, ::-1]])
        bones = {bone: mask_of(normal, bone) for bone in AXIAL}
        axial, soft = np.any(list(bones.values()), 0), ~mask_of(normal, *(region.bone for region in normal.regions))
        found.append([])
        for share in shares:
            disease = axial & (field <= np.quantile(field[axial], share))
            expected = sum(
                AXIAL[b] * (disease & own).sum((1, 2)).max() / own.sum((1, 2)).max() for b, own in bones.items()
            )
            index = segment(scaled(views, 1 + 2 * disease - 0.5 * share * soft, rng)).findings.index.total
            found[-1].append((index, index / expected))
    for share, ratios in zip(shares, np.array(found)[..., 1].T, strict=True):
        print(f"{share:.0%} of the axial skeleton: {within(ratios)}")
    print(f"spreading lowered the index in {(np.diff(np.array(found)[..., 0]) < 0).any(1).sum()} of {len(found)} scans")


def compressed(views, quality):
    files = [io.BytesIO() for _ in views]
    for view, file in zip(views, files, strict=True):
        PIL.Image.fromarray(view).save(file, "JPEG", quality=quality)
    return np.stack([PIL.Image.open(file) for file in files])


def display(cases):
    def exported(views, gamma, white=255):
        return np.rint(255 * np.minimum(views / white, 1) ** gamma).astype(np.uint8)

    ways = {f"gamma {gamma}": lambda v, gamma=gamma: exported(v, gamma) for gamma in (0.5, 0.65, 0.8, 0.9, 1.2, 1.5)}
    ways["inverted"] = lambda v: 255 - v
    ways["inverted, gamma 0.7"] = lambda v: 255 - exported(v, 0.7)
    for share in (0.1, 0.5, 2):
        ways[f"{share}% clipped"] = lambda v, share=share: exported(v, 1, np.percentile(v, 100 - share))
    for black in (3, 5, 8):  # soft tissue is at about 9
        ways[f"black level {black}"] = lambda v, black=black: np.maximum(v, black) - black
    ways["logarithm"] = lambda v: exported(np.log1p(v / 20), 1, np.log1p(255 / 20))
    ways["JPEG quality 80"] = lambda v: compressed(v, 80)
    ways["JPEG quality 80, gamma 0.7"] = lambda v: compressed(exported(v, 0.7), 80)
    tally = {way: Counter() for way in ways}
    for views, _ in cases:
        if own := segment(views).findings.index.total:
            for way, change in ways.items():
                result = segment(change(views))
                near = abs(result.findings.index.total - own) <= max(0.3, 0.3 * own)
                tally[way].update(scans=1, near=int(near), flagged=int(result.status != "ok"))
                tally[way].update(wrong_and_ok=int(not near and result.status == "ok"))
    for way, counts in tally.items():
        print(f"{way}: {dict(counts)}")


def halves(views, rng):
    """Two scans with independent noise, each with half of the counts."""
    counts = np.rint(views / grey_levels_per_count(views)).astype(int)
    half = rng.binomial(counts, 0.5)
    return half.astype(np.uint8), (counts - half).astype(np.uint8)


def steady(cases):
    rng, moves, half_moves, pairs = np.random.default_rng(0), [], [], []
    for views, _ in cases:
        whole = segment(views)
        own = whole.findings.index.total
        shifted = (np.roll(views, step, axis) for step, axis in ((1, 1), (-1, 1), (1, 2), (-1, 2)))
        moves.append((max(abs(segment(one).findings.index.total - own) for one in shifted), own, whole.status))
        staying, moving = halves(views, rng)
        between = segment(staying.astype(np.float32) + np.roll(moving, (1, 1), (1, 2)))
        half_moves.append((abs(between.findings.index.total - own), own, between.status))
        first, second = (segment(half).findings.index for half in (staying, moving))
        pairs.append(
            (
                abs(first.total - second.total),
                (first.total + second.total) / 2,
                np.hypot(first.uncertainty, second.uncertainty),
            )
        )
    for name, found in (("shifts of a pixel", moves), ("shifts of half the counts", half_moves)):
        over = [f"{move:.2f} of {own:.2f} ({status})" for move, own, status in found if move > 0.15]
        print(f"{name} move {len(over)} of {len(found)} indices by over 0.15: {', '.join(over)}")
    gap, mean, spread = np.transpose(pairs)
    print(f"of {len(gap)} half-count pairs, {(gap < np.maximum(0.3, mean / 5)).sum()} differ by under 0.30 or a fifth")
    print(f"{(gap > 1.96 * spread).sum()} would be called a real change; {(mean > 0).sum()} have an index")


def people(cases):
    rng, same, others, last = np.random.default_rng(0), [], [], None
    for views, _ in cases:
        first, second = halves(views, rng)
        same.append(priorseg.compare_bone_scans(segment(first), segment(reposed(second, rng)[0])))
        whole = segment(views)
        others += [priorseg.compare_bone_scans(last, whole)] if last else []
        last = whole
    for name, found in (("one person, half the counts each", same), ("two people", others)):
        doubted = sum(any("one patient" in reason for reason in one.reasons) for one in found)
        spread = np.percentile([one.measured["resemblance"] for one in found], [0, 5, 50, 95, 100]).round(2)
        print(f"{name}: {doubted} of {len(found)} doubted; resemblance at 0, 5, 50, 95 and 100%: {spread}")


def flags(folder):
    for name in ("test", "hard", "outside"):
        seconds, flagged = [], 0
        for row in csv.DictReader((folder / name / "cases.csv").read_text().splitlines()):
            scan = priorseg.read_bone_scan(folder / name / row["anterior"], folder / name / row["posterior"])
            began = time.process_time()
            result = priorseg.segment_bone_scan(scan)
            index = result.findings.index.total
            seconds.append(time.process_time() - began)
            flagged += result.status != "ok"
            if name != "test" or result.status != "ok":
                print(
                    f"  {row['id']}: {index:.2f} {result.status}",
                    *(reason[:40] for reason in result.reasons),
                    sep=" | ",
                )
        print(f"{name}: {flagged} of {len(seconds)} flagged, median {1000 * np.median(seconds):.0f} ms")


def main():
    parts = {part.__name__: part for part in (regions, patchy, display, steady, people, flags)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--scans", default="lesions-test")
    parser.add_argument("--count", type=int)
    args = parser.parse_args()
    for name in args.parts:
        parts[name](
            args.folder if name == "flags" else marked_cases(args.folder / args.scans / "cases.csv", args.count)
        )


if __name__ == "__main__":
    main()
