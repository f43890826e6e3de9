"""A model of the first day beside a registration of that day, and a 512 x 512 x 200 CT, in one run.

    organ_speed.py CASES.csv WHOLE_CT [--peer elastix] [--days 2]

The last days are segmented. The peer gets the landmarks and the organ's box, and PriorSeg neither. Both get one thread
and are timed in processor seconds, without reading and writing files.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import peers
import SimpleITK as sitk
from organ_faults import uncropped

import priorseg
from priorseg.batch.loading import organ_training_set
from priorseg.core.measures import dice

_SEGMENT_FILE = """
import sys, time, priorseg
priorseg.segment_organ(priorseg.read_image(sys.argv[1]), priorseg.load_model(sys.argv[2])).save(sys.argv[3])
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1], time.process_time())
"""


def timed(job, *arguments):
    began = time.process_time()
    return job(*arguments), time.process_time() - began


def compare(args, label, whole):
    """Print each method's mean Dice and time; return the model and the last uncropped day."""
    images, masks, *_ = organ_training_set(args.cases, str(label))
    options = {"atlases": 1, "label": [label], "margin": 25, "window": [-200, 250]}
    peer = argparse.Namespace(peer=args.peer, atlas_table=args.cases, cases=args.cases, **options)
    model, training = timed(priorseg.train_organ, [images[0]], [masks[0]])
    rows = defaultdict(list)
    for day, case in list(enumerate(peers.read_rows(args.cases)))[-args.days :]:
        image, truth = images[day], sitk.GetArrayFromImage(masks[day]) > 0
        large, box = uncropped(image, whole, day)
        mask, seconds = peers.segment(peer, case)
        rows[args.peer].append((dice(sitk.GetArrayFromImage(mask) > 0, truth), seconds))
        for name, scan, part in (("PriorSeg", image, ...), ("PriorSeg, 512 x 512 x 200", large, box)):
            result, seconds = timed(priorseg.segment_organ, scan, model)
            rows[name].append((dice(result.structures.merged()[part], truth), seconds))
    adding = timed(model.with_case, images[1], masks[1])[1]
    print(f"label {label}: training {training:.2f} s, adding a day {adding:.2f} s")
    for name, own in rows.items():
        print("  {:26} Dice {:.3f}, {:.2f} s".format(name, *np.mean(own, 0)), flush=True)
    return model, large


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("cases", "whole"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--peer", choices=peers.PEERS, default="elastix")
    parser.add_argument("--days", type=int, default=2)
    args = parser.parse_args()
    peers.time = SimpleNamespace(perf_counter=time.process_time)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    if args.peer == "elastix":
        import itk

        itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(1)
        itk.ParameterObject.New()  # ITK loads its libraries at first use, which is no part of a registration
    whole = priorseg.read_image(args.whole)
    for label in (1, 2):
        model, large = compare(args, label, whole)
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{name}" for name in ("ct.nrrd", "organ.priorseg", "result")]
        sitk.WriteImage(large, files[0])
        model.save(files[1])
        peak, seconds = map(float, subprocess.check_output([sys.executable, "-c", _SEGMENT_FILE, *files]).split())
        print(f"a new process, file to files: {seconds:.1f} s, {peak / 2**20:.2f} GB")


if __name__ == "__main__":
    main()
