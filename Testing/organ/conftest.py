import pytest

from priorseg import train_organ
from priorseg.organ.phantom import BLADDER, PROSTATE, pelvic_phantom


@pytest.fixture(scope="session")
def days():
    return [pelvic_phantom(day) for day in range(4)]


@pytest.fixture(scope="session")
def today(days):
    """A day that no model has seen."""
    return days[-1]


def _trained(days, label, name):
    seen = days[:-1]
    return train_organ([d.image for d in seen], [d.mask(label) for d in seen], [d.landmarks for d in seen], name=name)


@pytest.fixture(scope="session")
def bladder(days):
    return _trained(days, BLADDER, "bladder")


@pytest.fixture(scope="session")
def prostate(days):
    return _trained(days, PROSTATE, "prostate")
