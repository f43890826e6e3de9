"""`priorseg register`."""

from argparse import Namespace

from priorseg.batch.ownership import publishing
from priorseg.cli.console import ProgressBar, say
from priorseg.cli.outputs import check_new, report_result
from priorseg.core.errors import InputError, about
from priorseg.core.grid import Grid
from priorseg.io.images import read_pair, read_transform
from priorseg.io.notes import reading_verdict, with_verdict
from priorseg.io.results import RESULT_FILE
from priorseg.io.structures import read_own_structures, read_structures
from priorseg.loading import load_result
from priorseg.morphon.files import warp_file
from priorseg.morphon.registration import register
from priorseg.morphon.result import Registration


def run(arguments: Namespace) -> int:
    fixed, moving = read_pair(arguments.fixed, arguments.moving)
    labels = arguments.labels and read_own_structures(arguments.labels, moving)
    masks = (arguments.fixed_mask, fixed), (arguments.moving_mask, moving)
    fixed_mask, moving_mask = (path and read_structures(path, image).labels() for path, image in masks)
    initial = None if arguments.initial is None else read_transform(arguments.initial, Grid.of(fixed))
    pair = f"{arguments.fixed} (fixed) with {arguments.moving} (moving)"
    names = [RESULT_FILE, "warped.nrrd", *["labels.nrrd"] * (labels is not None)]
    with publishing(arguments.out, names=names) as staging, ProgressBar() as progress:
        with about(pair):
            found = register(
                fixed,
                moving,
                fixed_mask=fixed_mask,
                moving_mask=moving_mask,
                initial=initial,
                regularization=arguments.regularization,
                resolution=arguments.resolution,
                stiffness=arguments.stiffness,
                progress=progress,
            )
        found = with_verdict(found, reading_verdict(fixed), "Fixed: ")
        found = with_verdict(found, reading_verdict(moving), "Moving: ")
        with about(arguments.labels or pair):
            found.save(staging, labels)
    return report_result(arguments.out)


def warp(arguments: Namespace) -> int:
    check_new(arguments.out)
    found = load_result(arguments.result)
    if not isinstance(found, Registration):
        raise InputError(f"{arguments.result} holds no registration; give a folder that 'priorseg register' wrote.")
    warp_file(found, arguments.input, arguments.out, arguments.kind)
    say("\n  ".join([f"{found.status}: the warped file is {arguments.out}", *found.reasons]))
    return 0
