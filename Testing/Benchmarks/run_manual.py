"""Run the manual's `priorseg` commands and Python examples as they are written: run_manual.py OUT [PAGE ...]

Each page gets a folder with the demo's files, and stand-ins for the files and variables that it leaves to the reader.
It leaves out commands on DATA, and slicer-console.md, which Testing/Slicer runs. The exit status is 1 if any fails.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from processes import PRIORSEG

ROOT = Path(__file__).resolve().parents[2]
PELVIS, BONE = "demo/pelvis-input", "demo/bone-study-input"
FILES = {
    "scan.dcm": f"{BONE}/A-3.dcm",
    "export": BONE,
    "2023": "demo/bone-study/A-1",
    "today.nrrd": f"{PELVIS}/day5.nrrd",
    "t2.nrrd": f"{PELVIS}/day5.nrrd",
    "planning.nrrd": f"{PELVIS}/day1.nrrd",
    "planning_labels.nrrd": f"{PELVIS}/day1_labels.nrrd",
}
PREAMBLES = {
    "bone-findings.md": "scan = priorseg.read_bone_scan('scan.dcm')",
    "registration.md": f"""
*images, image = (priorseg.read_image(f"{PELVIS}/day{{n}}.nrrd")[::2, ::2] for n in (1, 2, 3, 5))
labels = [priorseg.read_image(f"{PELVIS}/day{{n}}_labels.nrrd")[::2, ::2] % 3 for n in (1, 2, 3)]
""",
    "batch.md": f"""
day, labels = (priorseg.read_image(f"{PELVIS}/day1{{part}}.nrrd") for part in ("", "_labels"))
for value, name in enumerate(["bladder", "prostate"], 1):
    priorseg.train_organ([day], [labels == value], name=name).save(f"{{name}}.priorseg")
open("cases.csv", "w").write("id,image\\nday5,today.nrrd\\n")
""",
}


def succeeds(title, command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    print("FAILED" if done.returncode else "ran   ", title, flush=True)
    print(done.stderr[-1500:] if done.returncode else "", end="")
    return not done.returncode


def outcomes(page, demo, folder):
    text = page.read_text("utf-8").replace("\\\n", " ")
    commands = [line for line in re.findall(r"^priorseg (.*)$", text, re.MULTILINE) if "DATA" not in line]
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    if not (commands or blocks):
        return
    shutil.copytree(demo, folder / "demo")
    for name, source in FILES.items():
        (shutil.copytree if (folder / source).is_dir() else shutil.copy)(folder / source, folder / name)
    (folder / "cases.csv").write_text("id,image\nA,scan.dcm\n")
    for command in commands:
        if command != "demo --out demo":
            yield succeeds(f"{page.name}: {command}", [*PRIORSEG, *shlex.split(command, comments=True)], folder)
    if blocks:
        if page.name == "batch.md":  # its command's results are bone scans, and its examples' organs
            shutil.rmtree(folder / "results", ignore_errors=True)
        session = "\n".join(["import priorseg", PREAMBLES.get(page.name, ""), *blocks])  # as typed into one console
        yield succeeds(f"{page.name}: {len(blocks)} in Python", [sys.executable, "-c", session], folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("pages", type=Path, nargs="*", default=[ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    found = [(args.out / "demo").exists() or succeeds("demo", [*PRIORSEG, "demo", "--out", "demo"], args.out)]
    for page in args.pages:
        if page.name != "slicer-console.md":
            shutil.rmtree(args.out / page.name, ignore_errors=True)
            found += outcomes(page, args.out / "demo", args.out / page.name)
    sys.exit(not all(found))


if __name__ == "__main__":
    main()
