from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.threads import thread_count
from tests.backends.toy import one_step, step_inputs, toy_recipe


def pytorch(**inputs):
    module = toy_recipe().graphs["step"].module
    with torch.no_grad():
        return [x.numpy() for x in module(**{k: torch.tensor(v) for k, v in inputs.items()})]


@pytest.mark.parametrize("batch", [1, 2, 64, 131])
def test_a_stack_of_any_length_gives_pytorchs_results(step, batch):
    inputs = one_step(batch)
    found = CpuRunner().run(step, inputs)
    for name, expected in zip(("next_x", "pooled"), pytorch(**inputs), strict=True):
        assert_allclose(found[name], expected, atol=1e-5)


@pytest.mark.parametrize("batch", [1, 66])
@pytest.mark.parametrize("as_one_graph", [True, False])
def test_a_loop_feeds_back_its_state(step, batch, as_one_graph):
    assert step.loop_file
    step = step if as_one_graph else replace(step, loop_file=None)
    state, constants, per_step = step_inputs(batch, 20)
    x = state["x"]
    for noise, scale in zip(per_step["noise"], per_step["scale"], strict=True):
        x, _ = pytorch(x=x, noise=noise, scale=scale, **constants)
    assert_allclose(CpuRunner().loop(step, state, constants, per_step)["x"], x, atol=1e-4)


def test_any_float_type_and_storage_order_is_taken(step):
    runner, inputs = CpuRunner(), one_step(3)
    awkward = {name: np.asfortranarray(array, float) for name, array in inputs.items()}
    assert np.array_equal(runner.run(step, awkward)["next_x"], runner.run(step, inputs)["next_x"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((2, 8, 4, 4))}, r"x has shape \(2, 8, 4, 4\), not \(3, 8, 4, 4\)"),
        ({"x": np.zeros((0, 8, 4, 4))}, "x has shape"),
        ({"context": np.zeros((3, 8, 5))}, "context has shape"),
        ({"scale": np.zeros((1, 2))}, "scale has shape"),
        ({"extra": np.zeros(1)}, "takes"),
    ],
)
def test_wrong_inputs_never_reach_a_back_end(step, change, message):
    with pytest.raises(ValueError, match=message):
        CpuRunner().run(step, one_step(3) | change)


def test_threads_follow_affinity_and_numbas_variable(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 5, 9}, raising=False)
    for value, expected in (("", 3), ("2", 2), ("64", 3)):
        monkeypatch.setenv("NUMBA_NUM_THREADS", value)
        assert thread_count() == expected
