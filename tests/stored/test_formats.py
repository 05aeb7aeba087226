"""Files of each released format, made from simulated data, must keep opening. Never remake them."""

from pathlib import Path

import numpy as np
import pytest

from connectome_export.bundling import export, read_recipes
from connectome_runtime.analysis.networks import read_networks
from connectome_runtime.graph_job import GraphJob
from connectome_runtime.io.results import read_record

pytestmark = pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("format*")), ids=lambda folder: folder.name
)


def assert_gives_what_it_gave(bundle, stored, out):
    GraphJob([stored / "graphs.npy"], out, bundle).run()
    for name in ("matrices.npy", "embeddings.npy"):
        np.testing.assert_allclose(
            np.load(out / name), np.load(stored / "expected" / name), atol=1e-3
        )
    now, then = (
        np.loadtxt(folder / "classes.tsv", skiprows=1, usecols=(2, 3))
        for folder in (out, stored / "expected")
    )
    np.testing.assert_allclose(now, then, atol=1e-3)


def test_a_bundle(stored, tmp_path):
    assert_gives_what_it_gave(stored / "bundle", stored, tmp_path / "out")


def test_checkpoints(stored, tmp_path):
    export(read_recipes(sorted(stored.glob("*.pt"))), tmp_path / "bundle")
    assert_gives_what_it_gave(tmp_path / "bundle", stored, tmp_path / "out")


def test_a_result(stored):
    assert read_record(stored / "result")["qc"]["status"] == "pass"
    networks = read_networks([stored / "result"])
    for found, name in ((networks.edges, "connectome.tsv"), (networks.measured, "measured.tsv")):
        written = np.loadtxt(stored / "result" / name)[np.triu_indices(90, 1)]
        np.testing.assert_allclose(found[0], written, rtol=1e-6)
