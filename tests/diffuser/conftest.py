import pytest

from connectome_runtime.imaging.measure import measure
from connectome_runtime.simulation.demo import demo_scan
from connectome_training.data.pairs import Head


@pytest.fixture(scope="package")
def head():
    """A simulated head that the shipped model has not seen."""
    scan = demo_scan(seed=1)
    return Head("a", "demo", scan, measure(scan))
