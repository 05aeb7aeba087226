from dataclasses import replace
from pathlib import Path

import onnx
import pytest
import torch
from click.testing import CliRunner

from connectome_export import tracing
from connectome_export.bundling import export
from connectome_export.cli import main
from connectome_export.recipe import GraphRecipe
from connectome_runtime.errors import ConnectomeError, InputError
from connectome_runtime.inference.bundle import Bundle
from tests.backends.toy import toy_recipe


@pytest.fixture
def quick(monkeypatch, step):
    """Every module is traced to the toy's graph, at no cost."""
    monkeypatch.setattr(tracing, "to_onnx", lambda recipe: onnx.load(step.file.path))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_same_model_gives_the_same_bundle_with_nothing_of_this_machine(toy, tmp_path):
    done = export([toy_recipe()], tmp_path / "again")
    assert done.bundle.sha256 == toy.sha256
    assert set(done.deviations) == {"diffuser.step", "diffuser, end to end"}
    everything = b"".join(contents(toy.folder).values())
    for private in (str(Path(__file__).parent), "site-packages", "toy.py", "stack_trace"):
        assert private.encode() not in everything


def test_a_graph_that_disagrees_leaves_the_earlier_bundle(quick, tmp_path):
    export([toy_recipe()], tmp_path / "out")
    before, recipe = contents(tmp_path / "out"), toy_recipe()
    recipe.graphs["step"].module.conv.bias.data += 0.1 * torch.arange(8)
    with pytest.raises(ConnectomeError, match=r"diffuser.step: \w+ differs from PyTorch's"):
        export([recipe], tmp_path / "out")
    assert contents(tmp_path / "out") == before
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_disagreement_only_end_to_end_fails(quick, tmp_path):
    answers = iter([1.0, 1.01])
    recipe = replace(toy_recipe(), end_to_end=lambda *_: {"matrix": [next(answers)]})
    with pytest.raises(ConnectomeError, match="end to end: matrix differs"):
        export([recipe], tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_nan_fails_even_when_both_sides_have_it(tmp_path):
    layer = torch.nn.Linear(2, 2)
    layer.bias.data[0] = torch.nan
    recipe = replace(
        toy_recipe(), graphs={"g": GraphRecipe(layer, {"x": torch.ones(1, 2)}, ("y",))}
    )
    with pytest.raises(ConnectomeError, match="y holds NaN"):
        export([recipe], tmp_path / "out")


def test_missing_kinds_come_from_the_base_if_node_counts_match(quick, toy, tmp_path):
    done = export([toy_recipe("gtg")], tmp_path / "same", base=toy)
    assert (done.inherited, set(done.bundle.models)) == (("diffuser",), {"gtg", "diffuser"})
    assert (
        contents(toy.folder)["diffuser.mean.npy"]
        == contents(tmp_path / "same")["diffuser.mean.npy"]
    )
    other = export([toy_recipe("gtg", nodes=35)], tmp_path / "other", base=toy)
    assert list(other.bundle.models) == ["gtg"]


def test_a_bundle_can_be_its_own_base(quick, tmp_path):
    first = export([toy_recipe()], tmp_path / "out").bundle
    second = export([toy_recipe("gtg")], tmp_path / "out", base=first).bundle
    assert set(second.models) == {"diffuser", "gtg"}


@pytest.mark.parametrize(
    ("other", "message"), [(("gtg", 4), "two gtg models"), (("classifier", 5), "differ in nodes")]
)
def test_models_that_cannot_share_a_bundle_are_refused(tmp_path, other, message):
    with pytest.raises(InputError, match=message):
        export([toy_recipe("gtg"), toy_recipe(*other)], tmp_path / "out")


def test_nothing_of_the_users_is_replaced(quick, tmp_path):
    export([toy_recipe()], tmp_path)
    with pytest.raises(InputError, match="holds a diffuser model that would be lost"):
        export([toy_recipe("gtg")], tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        export([toy_recipe()], tmp_path)
    (tmp_path / "manifest.json").write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="not a bundle that can be replaced"):
        export([toy_recipe()], tmp_path)
    assert contents(tmp_path) == before


def test_a_users_model_is_not_replaced_by_the_bases(quick, toy, tmp_path):
    export([replace(toy_recipe(), arrays={})], tmp_path / "own")
    with pytest.raises(InputError, match="diffuser model that would be lost; keep it with --base"):
        export([toy_recipe("gtg")], tmp_path / "own", base=toy)
    for _ in range(2):  # what came from the base before is no loss
        export([toy_recipe("gtg")], tmp_path / "derived", base=toy)


def test_the_command_names_a_file_that_is_no_checkpoint(toy, tmp_path):
    (tmp_path / "model.pt").write_text("hello")
    arguments = [tmp_path / "model.pt", "-o", tmp_path / "out", "--base", toy.folder]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 1
    assert result.output.count("\n") == 1
    assert "model.pt is damaged or was not written by connectome-train" in result.output


def test_the_command_with_no_checkpoint_copies_its_base(toy, tmp_path):
    result = CliRunner().invoke(main, ["-o", str(tmp_path / "out"), "--base", str(toy.folder)])
    assert "diffuser: 4 nodes, from" in result.output
    assert Bundle.load(tmp_path / "out").sha256 == toy.sha256


def test_engines_are_compared_with_pytorch_where_there_is_a_gpu(quick, machine, rtx, tmp_path):
    for _ in range(2):  # the second replaces the first, engines included
        done = export([toy_recipe()], tmp_path / "out", tensorrt=rtx)
    assert max(done.engine_deviations.values()) < 1e-5
    assert len(list(done.bundle.folder.glob("*.engine"))) == 1
    machine.gain["tensorrt"] = 1.1
    with pytest.raises(ConnectomeError, match="differs"):
        export([toy_recipe()], tmp_path / "wrong", tensorrt=rtx)
    assert not (tmp_path / "wrong").exists()


def test_asinh_becomes_operators_that_cuda_has(tmp_path):
    class Asinh(torch.nn.Module):
        def forward(self, x):
            return x.asinh()

    graphs = {"g": GraphRecipe(Asinh(), {"x": torch.tensor([[-1e6, -0.5, 0, 1e-3, 40]])}, ("y",))}
    recipe = replace(toy_recipe(), graphs=graphs, end_to_end=lambda *_: {"unused": [1]})
    done = export([recipe], tmp_path / "out")
    assert done.deviations["diffuser.g"] < 1e-6
    graph = onnx.load(done.bundle.graphs()[0].file.path).graph
    assert "Asinh" not in {node.op_type for node in graph.node}
