import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODULES = [ROOT / "MorphonSDMRegistration", ROOT / "RegionalAppearanceSeg"]


@pytest.fixture
def application(tmp_path):
    """Run the real Slicer with these arguments, under Xvfb if there is no display."""
    executable = os.environ.get("SLICER_EXECUTABLE")
    if not executable:
        pytest.skip("SLICER_EXECUTABLE does not name a Slicer application")
    needs_display = sys.platform == "linux" and not os.environ.get("DISPLAY")
    if needs_display and not shutil.which("xvfb-run"):
        pytest.skip("Slicer needs a display, and xvfb-run is not installed")
    display = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1600x1000x24"] * needs_display
    # The user's own settings and start-up script are neither read nor changed.
    quiet = ["--no-splash", "--disable-settings", "--ignore-slicerrc"]

    def run(*arguments):
        command = [*display, executable, *quiet, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=600, check=False)

    return run


@pytest.fixture
def scenario(application, tmp_path):
    """Run a file of scenarios/ in the window, with the modules loaded from `modules`."""

    def run(name, *options, modules=MODULES):
        driver = Path(__file__).with_name("scenarios") / "driver.py"
        done = application("--additional-module-paths", *modules, *options, "--python-script", driver, "--", name)
        assert done.returncode == 0, done.stdout + done.stderr
        assert f"Passed {name}" in done.stdout

    return run
