"""scikit-learn, which some training needs and Slicer does not bundle."""

import importlib
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from priorseg.core.errors import PriorSegError


class ScikitLearnMissing(PriorSegError):
    """The window offers to install it; a script gets the message."""


@contextmanager
def explaining_missing_library() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "sklearn":
            raise
        raise ScikitLearnMissing(
            "Learning from several patients needs scikit-learn; run slicer.util.pip_install('scikit-learn') once."
        ) from error


def install_scikit_learn() -> None:
    """Install a release that suits Slicer's own numpy and scipy, which stay as they are. Safe in any thread."""
    kept = [f"{name}=={version(name)}" for name in ("numpy", "scipy")]
    done = subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-input", "--only-binary=:all:", "scikit-learn>=1.4", *kept],
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise PriorSegError(f"scikit-learn could not be installed ({cause}); check the network, and try again.")
    importlib.invalidate_caches()
