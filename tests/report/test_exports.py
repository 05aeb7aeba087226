"""The exports, read back by other libraries."""

from types import SimpleNamespace

import networkx as nx
import nibabel as nib
import numpy as np
import pytest

from connectome_runtime.imaging.atlas import Atlas
from connectome_runtime.imaging.measurement import Regions, Tracts
from connectome_runtime.io import exports
from connectome_runtime.scan import Grid

WEIGHTS = np.array([[0, 8, 2, 1], [8, 0, 0, 1], [2, 0, 0, 1], [1, 1, 1, 0]], float)
MISSING = np.array([False, False, False, True])
LINES = [np.array([[1, 2, 3], [4, 5, 6.5]]), np.array([[0, 0, 0], [-1, 0, 0], [-2, 1, 0.0]])]


@pytest.fixture
def atlas():
    affine = np.diag([10.0, 1, 1, 1])
    affine[0, 3] = -15
    names = ("Front L", "<b>&", "=1+1", "Gone")
    return Atlas(Grid((4, 1, 1), affine), np.arange(1, 5).reshape(4, 1, 1), names)


def measurement(population_directions=False):
    regions = Regions(None, *np.outer([1, 900, 0.25, 8e-4], np.ones(4)))
    tracts = Tracts(WEIGHTS, WEIGHTS / 16, WEIGHTS * 10, LINES)
    return SimpleNamespace(
        regions=regions, tracts=tracts, population_directions=population_directions
    )


def test_measures_leave_a_missing_region_unknown(tmp_path, atlas):
    exports.write_measures(tmp_path, measurement(), atlas, MISSING)
    assert np.loadtxt(tmp_path / "mean_fa.tsv")[0] == pytest.approx(
        [0, 0.5, 0.125, np.nan], nan_ok=True
    )
    assert np.loadtxt(tmp_path / "mean_length.tsv")[1, 0] == 80
    rows = [line.split("\t") for line in (tmp_path / "regions.tsv").read_text().splitlines()]
    assert rows[1] == ["1", "Front L", "-15", "0", "0", "900", "1", "0.25", "0.0008"]
    assert rows[3][1] == "'=1+1"
    assert rows[4][-2:] == ["n/a", "n/a"]
    lines = nib.streamlines.load(tmp_path / "streamlines.tck").streamlines
    assert [line.tolist() for line in lines] == [line.tolist() for line in LINES]


def test_the_populations_tracts_are_not_written_as_a_measurement(tmp_path, atlas):
    exports.write_measures(tmp_path, measurement(True), atlas, MISSING)
    assert [path.name for path in tmp_path.iterdir()] == ["regions.tsv"]


def test_a_network_for_brainnet_viewer_and_networkx(tmp_path, atlas):
    weights = exports.blank_missing(WEIGHTS, MISSING)
    exports.write_network(tmp_path, "net", weights, atlas)
    nodes = [line.split() for line in (tmp_path / "net.node").read_text("ascii").splitlines()]
    assert nodes[0] == ["-15.00", "0.00", "0.00", "1", "5.000", "Front_L"]
    assert nodes[2][:5] == ["5.00", "0.00", "0.00", "2", "1.000"]
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "net.edge"), weights)
    graph = nx.read_graphml(tmp_path / "net.graphml")
    assert dict(graph.nodes(data="name")) == {"1": "Front L", "2": "<b>&", "3": "=1+1"}
    assert list(graph.edges(data="weight")) == [("1", "2", 8), ("1", "3", 2)]
