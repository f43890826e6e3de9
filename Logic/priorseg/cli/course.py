"""`priorseg course`, `compare` and `rtstruct`."""

from argparse import Namespace

from priorseg.batch.ownership import publishing
from priorseg.cli.console import ProgressBar, say, warn
from priorseg.cli.outputs import check_new
from priorseg.core.errors import InputError
from priorseg.core.structures import listing
from priorseg.course.comparison import Score, compare_structures
from priorseg.io.files import is_dicom
from priorseg.io.images import read_volume
from priorseg.io.structures import read_structures, write_structures
from priorseg.io.writing import write_csv

_SCORES_FILE = "scores.csv"


def run(arguments: Namespace) -> int:
    from priorseg.batch.course import run_course
    from priorseg.course.record import DayRecord
    from priorseg.report.course import REPORT_FILE

    with ProgressBar() as progress:

        def tell(day: DayRecord) -> None:
            progress.clear()
            (warn if day.status == "failed" else say)("\n  ".join([f"{day.id}: {day.status}", *day.verdict.reasons]))

        record = run_course(
            arguments.export or arguments.cases,
            arguments.out,
            match=arguments.match,
            names=dict(arguments.map),
            learning=not arguments.no_learning,
            dose=arguments.dose,
            aligned_on=arguments.align_on,
            levels=arguments.level or (),
            progress=progress,
            on_day=tell,
        )
    say("\n".join([*record.remarks, f"The report is {arguments.out / REPORT_FILE}"]))
    return int(any(day.status == "failed" for day in record.days))


def compare(arguments: Namespace) -> int:
    for path in filter(is_dicom, () if arguments.image else (arguments.structures, arguments.reference)):
        raise InputError(f"{path} is DICOM, whose contours need their scan; give it with --image.")
    image = arguments.image and read_volume(arguments.image)
    own, reference = (read_structures(path, image) for path in (arguments.structures, arguments.reference))
    with publishing(arguments.out, names=[_SCORES_FILE]) as staging:
        scores = compare_structures(own, reference, names=dict(arguments.map), tolerance=arguments.tolerance)
        write_csv(["structure", *Score._fields], [(name, *one) for name, one in scores.items()], staging / _SCORES_FILE)
    for name, score in scores.items():
        gaps = (
            f", 95% within {score.distance_95_mm:.1f} mm, mean {score.mean_distance_mm:.1f} mm"
            if score.volume_ml
            else ""
        )
        say(f"{name}: Dice {score.dice:.3f}, surface Dice {score.surface_dice:.3f}{gaps}")
    if unscored := [one.name for one in own if one.name not in scores]:
        say(f"The reference has nothing named like {listing(unscored)}.")
    say(f"The table is {arguments.out / _SCORES_FILE}")
    return 0


def rtstruct(arguments: Namespace) -> int:
    check_new(arguments.out)
    write_structures(read_structures(arguments.structures), arguments.out, arguments.series)
    say(f"The structure set is {arguments.out}")
    return 0
