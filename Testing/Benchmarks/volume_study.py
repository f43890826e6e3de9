"""Held-out error of the deformation model by images and modes, and training at scale: volume_study.py CASES.csv

With --repeat N, an atlas is instead trained on N cases, the table's over and over, for its time and memory.
"""

import argparse
import resource
import time
from pathlib import Path

from volume_cases import read_cases

import priorseg

MODES = (0, 5, 10, 30, 60, 100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--repeat", type=int)
    args = parser.parse_args()
    cases, began = read_cases(args.table), time.process_time()
    cases = [cases[index % len(cases)] for index in range(args.repeat or len(cases))]
    images, labels = [case.image for case in cases], [case.labels for case in cases]
    if args.repeat:
        priorseg.train_atlas(images, labels)
    else:
        study = priorseg.study_atlas(images, labels)
        found = study.weighted
        for size, errors, needed in zip(study.sizes, found.held_out_error, found.modes_for_share[1], strict=True):
            shown = "  ".join(f"{modes} modes {errors[modes]:.2f}" for modes in MODES if modes < len(errors))
            print(f"{size:4} images, mm: {shown}; {needed} modes hold 95%")
        print(f"Parallel analysis: {found.parallel_modes} modes")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(cases)} cases: {time.process_time() - began:.0f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
