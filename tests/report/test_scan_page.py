import json
import re

import networkx as nx
import numpy as np
import pytest

from connectome_runtime.findings import Finding, Severity
from connectome_runtime.io.exports import blank_missing
from connectome_runtime.io.reporting import write_failure
from connectome_runtime.options import Options
from connectome_runtime.report.network_measures import measure_network
from connectome_runtime.report.scan_page import scan_page


def test_graph_measures_of_two_triangles_and_a_bridge_beside_a_missing_region():
    weights = np.pad(nx.to_numpy_array(nx.barbell_graph(3, 0)), (0, 1)) * 3
    measures = measure_network(blank_missing(weights, np.arange(7) == 6))
    assert (measures.regions, measures.components, measures.mean_strength) == (6, 1, 7)
    assert measures.density == pytest.approx(7 / 15)
    assert measures.clustering == pytest.approx((4 + 2 / 3) / 6)
    assert measures.path_length == pytest.approx((7 + 4 * 2 + 4 * 3) / 15)
    assert measures.efficiency == pytest.approx((7 + 4 / 2 + 4 / 3) / 15)
    assert measures.modularity == pytest.approx(6 / 7 - 1 / 2)


def test_a_page_is_self_contained_and_text_stays_text(tmp_path):
    names = ["<script>alert(1)</script>", "Right", "Left"]
    record = {
        "format_version": 1,
        "qc": {"status": "pass", "findings": [], "missing_regions": [], "metrics": {"snr": 21.57}},
        "input": {"directions": "scan", "shape": [96, 96, 60]},
        "source": {"scan": "<i>", "series_uid": "1.2.3"},
        "atlas": {"regions": names},
        "classes": {"<u>": 0.25},
    }
    (tmp_path / "result.json").write_text(json.dumps(record))
    (tmp_path / "qc.png").write_bytes(b"png")
    np.savetxt(tmp_path / "connectome.tsv", 1 - np.eye(90))
    np.savetxt(tmp_path / "measured.tsv", 1 - np.eye(3))
    page = scan_page(tmp_path)
    assert not re.search("<(script|i|u)>", page)
    for text in ("&lt;script&gt;", "Precentral_L", "series_uid: 1.2.3", ">21.6<", ">0.25<"):
        assert text in page
    assert page.count("<svg") == 4
    assert {link[:5] for link in re.findall('(?:src|href)="([^"]*)', page)} == {"data:"}


def test_a_refusal_gets_a_page_with_its_cause_and_no_network(tmp_path):
    finding = Finding("refused", Severity.FAIL, "the file is cut short", "copy it again")
    write_failure(tmp_path, finding, Options(report=True))
    page = (tmp_path / "report.html").read_text()
    assert "Quality control: fail" in page and "cut short" in page and "copy it again" in page
    assert "<svg" not in page
