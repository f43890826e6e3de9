"""Time the windows' jobs in the real Slicer, beside the command line's, and the longest stall of the window.

    python Testing/Benchmarks/window.py /path/to/Slicer [--busy 4] [--patients 20]

It needs a display (on a server, put `xvfb-run -a` in front) and no data: its inputs are synthetic. A job in the window
lasts from the click until its result is drawn; on the command line it is a whole process. Times are medians of three.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REPEATS = 3
COMMANDS = {
    "organ train": "--cases days.csv --label 2 --out organ.priorseg",
    "organ segment": "day3.nrrd --model organ.priorseg --out organ",
    "register": "day3.nrrd day0.nrrd --out pair",
    "bone segment": "0-anterior.nrrd 0-posterior.nrrd --out bone",
}


def write_inputs(folder, patients):
    import SimpleITK as sitk

    from priorseg.bonescan.phantom import synthetic_bone_scan
    from priorseg.organ.phantom import pelvic_phantom

    for number, day in enumerate(map(pelvic_phantom, range(4))):
        sitk.WriteImage(day.image, folder / f"day{number}.nrrd")
        sitk.WriteImage(day.labels, folder / f"day{number}-labels.nrrd")
    (folder / "days.csv").write_text(
        "id,image,labels\n" + "".join(f"{n},day{n}.nrrd,day{n}-labels.nrrd\n" for n in "012")
    )
    for number in range(patients):
        for name, view in synthetic_bone_scan(number).views.items():
            sitk.WriteImage(view, folder / f"{number}-{name}.nrrd")


def command_seconds(job, folder, prefix=""):
    from processes import PRIORSEG, measured

    *words, out = [*job.split(), *COMMANDS[job].split()]
    return statistics.median(
        measured([*PRIORSEG, *words, f"{prefix}{n or ''}{out}"], folder)[0] for n in range(REPEATS)
    )


def in_the_window():
    """Write each press's seconds and longest stall, by job, and the nodes that a bone scan adds, to window.json."""
    import slicer

    sys.path.insert(0, str(ROOT / "Testing/Slicer/scenarios"))
    from user import User

    slicer.util.mainWindow().setGeometry(0, 0, 1500, 950)
    user = User("RegionalAppearanceSeg")
    days = [slicer.util.loadVolume(f"day{n}.nrrd", {"singleFile": True}) for n in (0, 3)]
    chosen = user.parameters
    chosen.caseSource, chosen.caseTable, chosen.organ = "A case table", Path("days.csv").resolve(), "2"
    times = {job: [] for job in COMMANDS}
    for _ in range(REPEATS):
        user.tab("train")
        times["organ train"].append(user.press("train"))
        times["organ segment"].append(user.press("apply"))
    user = User("MorphonSDMRegistration")
    user.tab("register")
    user.parameters.moving, user.parameters.fixed = days
    times["register"] = [user.press("register") for _ in range(REPEATS)]
    user.tab("bone")
    for number in range(len(list(Path().glob("*-anterior.nrrd")))):
        before = slicer.mrmlScene.GetNumberOfNodes()
        user.parameters.scan = user.logic.loadBoneScan(f"{number}-anterior.nrrd", f"{number}-posterior.nrrd")[0]
        times["bone segment"].append(user.press("segmentScan"))
    Path("window.json").write_text(json.dumps([times, slicer.mrmlScene.GetNumberOfNodes() - before]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slicer")
    parser.add_argument("--busy", type=int, default=0, help="processes that keep the processors busy meanwhile")
    parser.add_argument("--shared", action="store_true", help="start them and Slicer as from one terminal")
    parser.add_argument("--patients", type=int, default=20, help="bone scans to open, one after another")
    arguments = parser.parse_args()
    modules = ROOT / "RegionalAppearanceSeg", ROOT / "MorphonSDMRegistration"
    options = ["--no-splash", "--disable-settings", "--ignore-slicerrc", "--additional-module-paths", *modules]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder, arguments.patients)
        spin = [sys.executable, "-c", "while True: pass"]
        # Linux shares the processors among sessions first, and only within one by priority.
        busy = [subprocess.Popen(spin, start_new_session=not arguments.shared) for _ in range(arguments.busy)]
        try:
            commands = {job: command_seconds(job, folder) for job in COMMANDS}
            script = ["--python-script", Path(__file__).resolve()]
            command = [arguments.slicer, *options, *script]
            subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr, start_new_session=not arguments.shared)
            afterwards = command_seconds("bone segment", folder, "last")  # the load may have changed meanwhile
        finally:
            for process in busy:
                process.kill()
        times, nodes = json.loads((folder / "window.json").read_text())
    print("| Job | Command line, s | Window, s | Ratio | Longest stall, s |\n| --- | --- | --- | --- | --- |")
    rows = [(f"`{job}`", commands[job], presses[:REPEATS]) for job, presses in times.items()]
    for job, command, presses in [*rows, ("The last bone scans", afterwards, times["bone segment"][-REPEATS:])]:
        seconds, stall = statistics.median(took for took, _ in presses), max(held for _, held in presses)
        print(f"| {job} | {command:.1f} | {seconds:.1f} | {seconds / command:.2f} | {stall:.2f} |")
    print(f"Each bone scan adds {nodes} nodes. Stalls:", *(f"{held:.2f}" for _, held in times["bone segment"]))


if "slicer" in sys.modules:
    status = 1
    try:
        in_the_window()
        status = 0
    finally:
        sys.modules["slicer"].util.exit(status)
elif __name__ == "__main__":
    main()
