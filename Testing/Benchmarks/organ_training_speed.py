"""How long `priorseg organ train` or `organ study` takes, as a whole process, and the Dice that it gives.

    python organ_training_speed.py {train,study} CASES.csv OUT --label N[,N] [--checkout FOLDER]

--checkout times another version, such as a `git worktree` of the last release. By the clock, use an idle machine.
"""

import argparse
import csv
import statistics
from pathlib import Path

from processes import PRIORSEG, measured


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["train", "study"])
    parser.add_argument("cases", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--label", required=True)
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parents[2])
    args = parser.parse_args()
    command = [*PRIORSEG, "organ", args.job, "--cases", args.cases, "--label", args.label, "--out", args.out]
    cost = measured(command, None, PYTHONPATH=str((args.checkout / "Logic").resolve(strict=True)))
    print(f"{cost.processor:.1f} processor seconds, {cost.seconds:.1f} by the clock, {cost.megabytes:.0f} MB")
    if args.job == "train":
        fits = [float(line.split()[-1]) for line in cost.output.splitlines() if line.startswith("  ")]
        print(f"the atoms' fit to their masks: mean Dice {statistics.mean(fits):.4f}")
        return
    with (args.out / "scores.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for match in dict.fromkeys(row["match"] for row in rows):
        dices = [float(row["dice"]) for row in rows if row["match"] == match]
        print(f"{match}: mean Dice {statistics.mean(dices):.4f}, worst {min(dices):.4f}")


if __name__ == "__main__":
    main()
