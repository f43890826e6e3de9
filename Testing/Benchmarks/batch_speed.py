"""A bone-scan batch through the command line: start-up, throughput, memory, and resuming after kills.

    python Testing/Benchmarks/batch_speed.py CASES.csv [--scans 60]

The table's scans are repeated under new ids until there are enough.
"""

import argparse
import csv
import itertools
import json
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from processes import PRIORSEG, measured

VIEWS = ("anterior", "posterior")
KILLS = 10


def write_table(scans, count, path):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = ([number, *views] for number, views in zip(range(count), itertools.cycle(scans)))
        csv.writer(file).writerows([["id", *VIEWS], *rows])
    return path


def batch(table, out, jobs):
    return [*PRIORSEG, "bone", "segment", "--cases", table, "--out", out, "--jobs", str(jobs)]


def results(folder):
    """Every case's files, without the timing and the hidden records, whose checksums cover it."""
    files = {p.relative_to(folder): p.read_bytes() for p in folder.glob("*/**/*") if not p.name.startswith(".")}
    return {p: json.loads(b) | {"seconds": 0} if p.name == "result.json" else b for p, b in files.items()}


def run_with_kills(command, folder, count):
    """Kill the run soon after each of ten random cases has begun, then let it finish."""
    chance = random.Random(0)
    for case in sorted(chance.sample(range(0, count - 10, 5), KILLS)):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while not (folder / str(case)).exists() and process.poll() is None:
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.1))
            process.kill()
        assert process.returncode != 0, "the run ended before it could be killed"
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--scans", type=int, default=60, help="60 or more")
    arguments = parser.parse_args()
    with arguments.cases.open(newline="", encoding="utf-8-sig") as file:
        scans = [[(arguments.cases.parent / row[view]).resolve() for view in VIEWS] for row in csv.DictReader(file)]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name, words in {"--help": ["--help"], "one scan": ["bone", "segment", *scans[0], "--out", "one"]}.items():
            seconds = statistics.median(measured([*PRIORSEG, *words], scratch).processor for _ in range(3))
            print(f"{name}, from a new process: {seconds:.2f} processor seconds", flush=True)
        count = arguments.scans
        table = write_table(scans, count, scratch / "cases.csv")
        for title, out, jobs in (("--jobs 1", "one-job", 1), ("--jobs 2", "two-jobs", 2), ("again", "two-jobs", 2)):
            cost = measured(batch(table, out, jobs), scratch)
            figures = (
                f"{cost.processor:.1f} processor seconds, {cost.seconds:.1f} by the clock, {cost.megabytes:.0f} MB"
            )
            print(f"{count} scans, {title}: {figures}", flush=True)
        run_with_kills(batch(table, scratch / "killed", 2), scratch / "killed", count)
        alone, killed = results(scratch / "two-jobs"), results(scratch / "killed")
        differing = [path for path in alone.keys() | killed.keys() if alone.get(path) != killed.get(path)]
        print(f"killed {KILLS} times: {len(differing)} of {len(alone)} files differ from a run left alone")


if __name__ == "__main__":
    main()
