"""`register` beside ConvexAdam, greedy, elastix and demons, on pairs of one contrast: volume_peers.py DATA DAYS

The crop, start and timer of peers.py serve every method of a pair alike; the peers get its intensity window and
PriorSeg the raw values. DAYS holds 002/ and 005/ from simulate_days.py.
A slow peer runs on the first cases only, and is compared with PriorSeg on those same cases.
Times are CPU seconds, so set OMP_NUM_THREADS, OPENBLAS_NUM_THREADS and ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS to 1;
or, on an idle machine, leave them and pass --wall.
Needs itk-elastix, picsl-greedy, and convexadam with torch.
"""

import argparse
import json
import time
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import peers
import SimpleITK as sitk
from volume_cases import read_cases

import priorseg
from priorseg.core.measures import dice

array = sitk.GetArrayFromImage
# Per set, how many cases each peer gets; for the pelvis, of each patient and organ.
PAIRS = {
    "hippocampus": {"convexadam": 20, "greedy": 50, "elastix": 3, "demons": 50},
    "prostate-mr": {"convexadam": 8, "greedy": 8, "elastix": 3, "demons": 8},
    "pelvis": {"convexadam": 3, "greedy": 3, "elastix": 1, "demons": 3},
}
clock = time.process_time
FIRST_DAY = 7  # days 8 to 15 are registered with day 1


def run_peer(peer, case, atlas_table, label=None, window=None):
    options = {"peer": peer, "atlases": 1, "label": label, "window": window, "margin": 25}
    mask, seconds = peers.segment(argparse.Namespace(cases=case.table, atlas_table=atlas_table, **options), case.row)
    return {"dice": dice(array(mask) > 0, peers.select(array(case.labels), label)), "seconds": seconds}


def run_register(case, atlas_table, label):
    results = []

    def carry(fixed, moving):
        results.append(priorseg.register(fixed, moving))
        return lambda image: array(results[0].warp(image))

    def read_raw(path, window):
        return sitk.ReadImage(path, sitk.sitkFloat32)

    with mock.patch.dict(peers.PEERS, priorseg=carry), mock.patch.object(peers, "read_image", read_raw):
        row = run_peer("priorseg", case, atlas_table, label)
    began, found = clock(), results[0]
    _ = found.moving_to_fixed
    row["inverse_seconds"] = clock() - began
    return row | {
        "jacobian": found.least_jacobian,
        "round_trip": found.round_trip_error,
        "flagged": found.status != "ok",
    }


def pair_jobs(name, data, days):
    """(place, case, atlas table, label, window) for every pair of a set."""
    if name != "pelvis":
        cases = read_cases(data / name / "test/cases.csv")
        return [(place, case, data / name / "train/cases.csv", None, None) for place, case in enumerate(cases)]
    return [
        (place, case, case.table, [label], [-200, 250])
        for patient in ("005", "002")
        for place, case in enumerate(read_cases(days / patient / "cases.csv", FIRST_DAY + 8)[FIRST_DAY:])
        for label in (1, 2)
    ]


def measure_pairs(name, data, days):
    rows = []
    for place, case, table, label, window in pair_jobs(name, data, days):
        row = {"group": f"{table.parent.name} {label}", "priorseg": run_register(case, table, label)}
        for peer, count in PAIRS[name].items():
            if place < count:
                row[peer] = run_peer(peer, case, table, label, window)
        rows.append(row)
    own = {key: [row["priorseg"][key] for row in rows] for key in rows[0]["priorseg"]}
    print(
        f"{name}, {len(rows)} pairs: least Jacobian {min(own['jacobian']):.2f}, round trip mean "
        f"{np.mean(own['round_trip']):.3f} and worst {max(own['round_trip']):.3f} voxels, inverse "
        f"{np.median(own['inverse_seconds']):.3f} s, flagged {sum(own['flagged'])}"
    )
    groups = sorted({row["group"] for row in rows})
    for peer in PAIRS[name]:
        compare(peer, rows, peer)
        for group in groups if len(groups) > 1 else []:
            compare(f"  {group}", [row for row in rows if row["group"] == group], peer)
    return rows


def compare(title, rows, peer):
    rows = [row for row in rows if peer in row]
    (dice_own, time_own), (dice_peer, time_peer) = (
        np.median([[row[who]["dice"], row[who]["seconds"]] for row in rows], axis=0) for who in ("priorseg", peer)
    )
    wins = sum(row["priorseg"]["dice"] > row[peer]["dice"] for row in rows)
    print(
        f"  {title:18} {len(rows):2} cases: Dice {dice_peer:.3f}, ours {dice_own:.3f} (better in {wins}); "
        f"{time_peer:.2f} s, ours {time_own:.3f} s, ratio {time_peer / time_own:.1f}",
        flush=True,
    )


def main():
    global clock
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("days", type=Path)
    parser.add_argument("--pairs", nargs="*", default=PAIRS, choices=PAIRS)
    parser.add_argument("--rows", type=Path, help="a JSON file for every case's figures")
    parser.add_argument("--wall", action="store_true", help="time by the wall clock")
    parser.add_argument("--peers", nargs="*", help="run only these peers on the pairs")
    args = parser.parse_args()
    clock = time.perf_counter if args.wall else time.process_time
    data = args.data
    peers.time = SimpleNamespace(perf_counter=clock)
    for name, counts in PAIRS.items():
        PAIRS[name] = {peer: count for peer, count in counts.items() if peer in (args.peers or counts)}
    # Loading is not timed.
    _ = import_module("convexAdam.convex_adam_MIND"), import_module("itk").ElastixRegistrationMethod, priorseg.register
    rows = {f"{name} pairs": measure_pairs(name, data, args.days) for name in args.pairs}
    if args.rows:
        args.rows.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
