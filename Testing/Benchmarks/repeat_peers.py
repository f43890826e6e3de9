"""`register` beside ConvexAdam, greedy and elastix on pairs of one person, in one run.

python repeat_peers.py DATA/repeats --cone-beams CASES.csv [--elastix-pairs N] [--sets stomach liver ...]

PriorSeg gets the whole images and its defaults, and one registration carries all labels. A peer registers each label's
box plus 25 mm, or for points the whole image, from the headers' alignment or the organs' landmarks. It tries each
intensity window on a set's first pair, and keeps the best. Set OMP_NUM_THREADS=1: times are processor seconds
for all labels of a pair.
"""

import argparse
import time
from functools import cache
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import peers
import SimpleITK as sitk
from repeat_pairs import by_place, point_errors, read_scan

import priorseg
from priorseg.core.conversion import to_image
from priorseg.core.grid import Grid

CT_WINDOWS = ((-400, 400), (-200, 250), None)
FAR_BEHIND_DICE, FAR_BEHIND_MM = 0.1, 2.0


def overlap(mask, labels, label):
    seen = sitk.GetArrayViewFromImage(mask).any()
    return priorseg.compare_structures(mask, labels == label)["1"].dice if seen else 0.0


def peer_on_label(peer, table, source, row, label, window):
    options = {"peer": peer, "atlases": 1, "label": [label], "margin": 25, "window": window}
    start = peers.anchor if row.get("landmarks") else lambda *_: np.zeros(3)
    with patch.object(peers, "read_rows", lambda _: [source]), patch.object(peers, "anchor", start):
        mask, seconds = peers.segment(argparse.Namespace(cases=table, atlas_table=table, **options), row)
    return [overlap(mask, sitk.ReadImage(table.parent / row["labels"]), label)], seconds


def peer_on_points(peer, table, source, row):
    """Where a point goes is read from warped images of the coordinates."""
    fixed, moving = (peers.read_image(table.parent / one["image"], None) for one in (row, source))
    began, grid = time.process_time(), Grid.of(fixed)
    warp = peers.PEERS[peer](fixed, sitk.Resample(moving, fixed, useNearestNeighborExtrapolator=True))
    seconds = time.process_time() - began
    coordinates = np.moveaxis(grid.positions().astype(np.float32), -1, 0)
    warped = [to_image(warp(to_image(coordinate, grid)), grid) for coordinate in coordinates]
    scans = (read_scan(table.parent, one) for one in (row, source))
    errors = point_errors(lambda point: [one.EvaluateAtPhysicalPoint(point) for one in warped], *scans)
    return list(by_place(errors).values()), seconds


def run_register(table, source, row, labels):
    fixed, moving = (read_scan(table.parent, one) for one in (row, source))
    began = time.process_time()
    found = priorseg.register(fixed.image, moving.image)
    carried = found.warp_labels(moving.labels) if labels else None
    seconds = time.process_time() - began
    if labels:
        return [overlap(carried == label, fixed.labels, label) for label in labels], seconds, found.status
    errors = point_errors(found.fixed_to_moving.TransformPoint, fixed, moving)
    return list(by_place(errors).values()), seconds, found.status


def measure(name, table, labels, windows, arguments):
    patients = (list(own) for _, own in groupby(peers.read_rows(table), lambda row: row.get("patient")))
    pairs = [(source, row) for source, *later in patients for row in later]
    results = [run_register(table, *pair, labels) for pair in pairs]
    own, own_seconds, statuses = map(np.array, zip(*results, strict=True))
    print(f"{name}, {len(pairs)} pairs, PriorSeg: {own.mean(0).round(3)}, {own_seconds.mean():.2f} s", flush=True)

    @cache
    def run(peer, number, label, window):
        if label is None:
            return peer_on_points(peer, table, *pairs[number])
        return peer_on_label(peer, table, *pairs[number], label, window)

    behind = np.full(own.shape, -np.inf)
    for peer in arguments.peers:
        count = min(len(pairs), arguments.elastix_pairs if peer == "elastix" else len(pairs))
        parts = labels or [None]
        try:
            tried = [np.mean([run(peer, 0, label, window)[0] for label in parts]) for window in windows]
            window = windows[np.argmax(tried)]
            runs = [[run(peer, number, label, window) for label in parts] for number in range(count)]
        except RuntimeError as error:  # greedy refuses a stack of few slices
            print(f"  {peer} failed: {str(error).splitlines()[-1]}")
            continue
        scores = np.array([np.concatenate([score for score, _ in pair]) for pair in runs])
        seconds = np.mean([sum(seconds for _, seconds in pair) for pair in runs])
        behind[:count] = np.maximum(behind[:count], scores - own[:count] if labels else own[:count] - scores)
        print(
            f"  {peer}, {count} pairs, window {window}: {scores.mean(0).round(3)} against "
            f"{own[:count].mean(0).round(3)}; {seconds:.1f} s, {seconds / own_seconds[:count].mean():.1f} times",
            flush=True,
        )
    worst = behind.max(1)
    unearned = (statuses == "ok") & (worst > (FAR_BEHIND_DICE if labels else FAR_BEHIND_MM))
    print(f"  behind the best peer by {worst.round(2)}; far behind and ok: {unearned.sum()}", flush=True)


def main():
    import itk
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repeats", type=Path)
    parser.add_argument("--cone-beams", type=Path, required=True)
    parser.add_argument("--elastix-pairs", type=int, default=2, help="it is slow, so it gets the first of each set")
    parser.add_argument("--peers", nargs="+", default=["convexadam", "greedy", "elastix"])
    parser.add_argument("--sets", nargs="+")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(1)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    itk.ParameterObject.New()  # ITK loads its libraries at first use, which is no part of a registration
    peers.time = SimpleNamespace(perf_counter=time.process_time)
    sets = {
        "sarcoma": (arguments.repeats / "sarcoma-ct-mr/cases.csv", [1], [None]),
        "heart": (arguments.repeats / "heart-phases/cases.csv", [1, 3], [None]),
        "liver": (arguments.repeats / "liver-4dmr/cases.csv", [], [None]),
        "lung": (arguments.repeats / "lung-followup/cases.csv", [], [None]),
        "stomach": (arguments.repeats / "pancreas-cbct/cases.csv", [1], CT_WINDOWS),
        "cone-beams": (arguments.cone_beams, [1, 2, 3], CT_WINDOWS),
    }
    for name in arguments.sets or sets:
        measure(name, *sets[name], arguments)


if __name__ == "__main__":
    main()
