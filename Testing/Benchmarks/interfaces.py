"""Time every feature through Python, the command line and Slicer's nodes, at usual size and at ten times that.

    python Testing/Benchmarks/interfaces.py [FEATURE ...]

The inputs are synthetic, so it needs no data. Python and the nodes start from images in memory; the command line is a
whole process, with its imports, reading, drawing and writing. Each cell is a process of its own: seconds (peak MB).
"""

import argparse
import importlib.util
import sys
import tempfile
from pathlib import Path

from processes import PRIORSEG, measured

FEATURES = {
    "bone segment": "scan0-anterior.nrrd scan0-posterior.nrrd",
    "bone compare": "result0 result1",
    "bone train": "--cases scans.csv",
    "bone study": "--cases scans.csv",
    "register": "day0-image.nrrd moving.nrrd",
    "atlas train": "--cases crops.csv",
    "atlas segment": "crop.nrrd --model atlas.priorseg",
    "atlas study": "--cases crops.csv",
    "organ train": "--cases days.csv --label 2",
    "organ segment": "day0-image.nrrd --model organ.priorseg",
    "organ update": "--cases day.csv --label 2 --model organ.priorseg",
    "organ study": "--cases days.csv --label 2",
}
HELPER = [sys.executable, "-W", "ignore", Path(__file__).resolve().with_name("interface_features.py")]


def cell(interface, feature, folder):
    words = [*feature.split(), *FEATURES[feature].split(), "--out", f"{feature} output"]
    if interface == "command line":
        seconds, megabytes, _ = measured([*PRIORSEG, *words], folder)
    else:
        _, megabytes, output = measured([*HELPER, interface, *words], folder)
        seconds = float(output.split()[-1])
    return f"{seconds:.2f} ({megabytes:.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=f"all, or some of: {', '.join(FEATURES)}")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 10])
    arguments = parser.parse_args()
    interfaces = ["Python", "command line", *["nodes"] * bool(importlib.util.find_spec("slicer"))]
    with tempfile.TemporaryDirectory() as scratch:
        for size in arguments.sizes:
            Path(scratch, str(size)).mkdir()
            measured([*HELPER, "prepare", size], Path(scratch, str(size)))
        columns = [(interface, size) for interface in interfaces for size in arguments.sizes]
        print("| Feature |", *(f"{interface}, {size}x |" for interface, size in columns))
        print("| --- |" + " --- |" * len(columns))
        for feature in arguments.features or FEATURES:
            cells = [cell(interface, feature, Path(scratch, str(size))) for interface, size in columns]
            print(f"| `{feature}` |", *(f"{text} |" for text in cells), flush=True)


if __name__ == "__main__":
    main()
