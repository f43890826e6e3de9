from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real data (`data/`) and independent tools (`tools/`) beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the real data in ../shared is not here")
    return folder
