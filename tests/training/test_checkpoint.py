from fractions import Fraction

import pytest
import torch

from connectome_runtime.errors import InputError
from connectome_training.checkpoint import Checkpoint


def test_round_trip(tmp_path):
    Checkpoint("gtg", {"nodes": 3}, {"w": torch.arange(3.0)}, {"graphs": 7}).save(tmp_path / "a.pt")
    loaded = Checkpoint.load(tmp_path / "a.pt")
    assert (loaded.kind, loaded.config, loaded.trained_on) == ("gtg", {"nodes": 3}, {"graphs": 7})
    assert loaded.state["w"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format_version": 2}, "format version 2"),
        ({"format_version": 1, "weights": 1}, "not a checkpoint"),
        ({"format_version": 1, "kind": Fraction(1, 2)}, "not written by connectome-train"),
        (torch.zeros(2), "not written by connectome-train"),
    ],
)
def test_foreign_content_is_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(InputError, match=message):
        Checkpoint.load(tmp_path / "a.pt")


@pytest.mark.parametrize("kept", [0, 10, 500, -20])
def test_a_file_cut_short_is_refused(tmp_path, kept):
    path = tmp_path / "a.pt"
    Checkpoint("gtg", {}, {"w": torch.zeros(100)}).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="damaged"):
        Checkpoint.load(path)
