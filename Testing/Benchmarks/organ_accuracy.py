"""Dice of the organ method, by an independent scorer that reads the saved label images.

organ_accuracy.py OUT CASES.csv --label N[,N]                      leave one out, as `organ study` does
organ_accuracy.py OUT CASES.csv --label N[,N] --train T.csv
organ_accuracy.py OUT CASES.csv --label N[,N] --first              train on the first case alone
"""

import argparse
import json
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from priorseg.appearance.matches import MATCHES
from priorseg.batch.cases import read_cases
from priorseg.batch.loading import organ_training_set
from priorseg.core.conversion import to_image
from priorseg.core.grid import Grid
from priorseg.io.writing import write_csv, write_image
from priorseg.organ.segmentation import segment_organ
from priorseg.organ.settings import OrganSettings
from priorseg.organ.training import learn, learn_without_each, read_examples


def folds(args, tested):
    """Pairs of a model and the numbers of the cases that it has not seen."""
    training = organ_training_set(args.train, args.label) if args.train else tested
    examples = read_examples(*training, None)[: 1 if args.first else None]
    whole = learn(examples, "organ", None, None)
    if args.train or args.first:
        yield whole, range(0 if args.train else 1, len(tested[0]))
    else:
        models = learn_without_each(examples, "organ", OrganSettings(one_patient=whole.one_patient))
        yield from ((model, [left_out]) for left_out, model in enumerate(models))


def ways(clicks, every_match):
    """A name for each way to segment, with its match, its landmarks and whether it is as published."""
    yield "geometric", "geometric", clicks, False
    if clicks is not None:
        yield "geometric-no-landmarks", "geometric", None, False
    if every_match:
        yield from ((match, match, clicks, False) for match in MATCHES[:2])
        yield from ((f"{match}-as-published", match, clicks, True) for match in MATCHES)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("out", "cases"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--label", required=True)
    parser.add_argument("--train", type=Path)
    parser.add_argument("--first", action="store_true")
    parser.add_argument("--every-match", action="store_true")
    args = parser.parse_args()
    cases = read_cases(args.cases)
    images, _, landmarks, _ = tested = organ_training_set(args.cases, args.label)
    statuses, scored, fits = defaultdict(Counter), [], []
    for model, unseen in folds(args, tested):
        fits += model.fit_dice
        for number in unseen:
            image, case = images[number], cases[number]
            scored.append((case.id, case.file("labels").resolve()))
            for name, match, clicks, published in ways(landmarks[number] if landmarks else None, args.every_match):
                result = segment_organ(image, model, match, clicks, as_published=published)
                write_image(result.labels, args.out / name / case.id / "labels.nrrd")
                statuses[name][result.status] += 1
            grid = Grid.of(image)
            # The mean shape where the last of the ways began.
            write_image(to_image(result.start.mask(grid), grid), args.out / "start" / case.id / "labels.nrrd")
    write_csv(("id", "labels"), scored, args.out / "scored.csv")
    print(f"median fit to the masks {sorted(fits)[len(fits) // 2]:.4f}, worst {min(fits):.4f}")
    for name in ("start", *statuses):
        command = [
            sys.executable,
            Path(__file__).with_name("score.py"),
            "volume",
            args.out / "scored.csv",
            args.out / name,
        ]
        scores = json.loads(subprocess.check_output([*command, "--label", args.label]))
        print(f"{name:24}", scores, dict(statuses[name]), flush=True)


if __name__ == "__main__":
    main()
