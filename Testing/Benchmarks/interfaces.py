"""Time every feature through Python, the command line and Slicer's Logic classes, at usual size and ten times that.

    python Testing/Benchmarks/interfaces.py [FEATURE ...] [--sizes 1 10] [--keep FOLDER]

The inputs are synthetic, so it needs no data; the Logic classes need slicer-core. They and Python start from images in
memory. The command line is a whole process, with its imports, reading, drawing and writing. Each cell is a process of
its own: processor seconds (peak MB). Set OMP_NUM_THREADS=1.
"""

import argparse
import importlib.util
import sys
import tempfile
from pathlib import Path

from processes import PRIORSEG, measured

FEATURES = {
    "course": "course --cases course.csv --dose dose.nrrd",
    "course, one day": "course --cases course-day.csv --dose dose.nrrd",
    "compare": "compare today.seg.nrrd plan.seg.nrrd",
    "register": "register today.nrrd plan.nrrd",
    "register, cone beam": "register cone-beam.nrrd plan.nrrd",
    "register, MR": "register mr.nrrd plan.nrrd",
    "warp, image": "warp plan.nrrd --with pair",
    "warp, structures": "warp plan.seg.nrrd --with pair",
    "load_result, pair": "load_result pair",
    "load_result, day": "load_result day",
    "load_result, bone scan": "load_result result0",
    "bone segment": "bone segment scan0-anterior.nrrd scan0-posterior.nrrd",
    "bone compare": "bone compare result0 result1",
    "bone cohort": "bone cohort cohort",
    "bone train": "bone train --cases scans.csv",
    "bone study": "bone study --cases scans.csv",
    "atlas train": "atlas train --cases crops.csv --steps 50",
    "atlas segment": "atlas segment crop.nrrd --model ../atlas.priorseg",
    "atlas study": "atlas study --cases crops.csv",
    "organ train": "organ train --cases days.csv --label 2",
    "organ segment": "organ segment today.nrrd --model ../organ.priorseg",
    "organ update": "organ update --cases day.csv --label 2 --model ../organ.priorseg",
    "organ study": "organ study --cases days.csv --label 2",
}
ABSENT = {"load_result": ("command line", "Logic"), "warp": ("Logic",)}  # Slicer applies a transform by itself
HELPER = [sys.executable, "-W", "ignore", Path(__file__).resolve().with_name("interface_features.py")]


def cell(interface, feature, folder):
    words = FEATURES[feature].split()
    if interface in ABSENT.get(words[0], ()):
        return ""
    with tempfile.TemporaryDirectory() as out:
        if feature != "bone cohort":
            words += ["--out", Path(out, "warped.nrrd" if words[0] == "warp" else "result")]
        cost = measured([*PRIORSEG, *words] if interface == "command line" else [*HELPER, interface, *words], folder)
    seconds = cost.processor if interface == "command line" else float(cost.output.split()[-1])
    return f"{seconds:.{2 if seconds < 1 else 1}f} ({cost.megabytes:.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=f"all, or some of: {'; '.join(FEATURES)}")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--keep", type=Path, help="holds the inputs, so that a second run does not make them again")
    usable = ["Python", "command line", *["Logic"] * bool(importlib.util.find_spec("slicer"))]
    parser.add_argument("--interfaces", nargs="+", choices=usable, default=usable)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {size: (arguments.keep or Path(scratch)) / str(size) for size in arguments.sizes}
        for size, folder in folders.items():
            if not folder.exists():
                folder.mkdir(parents=True)
                measured([*HELPER, "prepare", size], folder)
        columns = [(interface, size) for interface in arguments.interfaces for size in arguments.sizes]
        print("| Feature |", *(f"{interface}, {size}x |" for interface, size in columns))
        print("| --- |" + " --- |" * len(columns))
        for feature in arguments.features or FEATURES:
            cells = [cell(interface, feature, folders[size]) for interface, size in columns]
            print(f"| {feature} |", *(f"{text} |" for text in cells), flush=True)


if __name__ == "__main__":
    main()
