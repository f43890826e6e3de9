"""PriorSeg's command line in headless Slicer.

Slicer --no-splash --no-main-window --python-script priorseg_batch.py -- bone segment scan.dcm --out result
"""

import sys
import traceback
from pathlib import Path

import slicer


def run(arguments: list[str]) -> int:
    # Installed, the package is one folder up; in a checkout it is in Logic.
    home = Path(__file__).resolve().parents[1]
    sys.path.insert(0, str(home / "Logic" if (home / "Logic" / "priorseg").is_dir() else home))
    from priorseg.cli.main import main
    from priorseg.mrml.priority import restore_priority

    restore_priority()
    return main(arguments[1:] if arguments[:1] == ["--"] else arguments)


if __name__ == "__main__":
    status = 1
    try:
        status = run(sys.argv[1:])
    except Exception:
        traceback.print_exc()
    finally:
        # Slicer would otherwise keep running, with no window to close.
        slicer.util.exit(status)
