from functools import partial

import onnxruntime
import pytest

from connectome_export.bundling import export
from connectome_runtime.inference import devices, doctor
from connectome_runtime.inference.gpu import cache, engines, stream
from tests.backends import standin
from tests.backends.toy import toy_recipe


@pytest.fixture(autouse=True)
def gpu_cache(tmp_path, monkeypatch):
    """No test sees or changes what the user's machine has built."""
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "cache")
    monkeypatch.delenv(engines.NAMED_ENGINES, raising=False)
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return export([toy_recipe()], tmp_path_factory.mktemp("toy")).bundle


@pytest.fixture
def step(toy):
    return toy["diffuser"].graphs["step"]


@pytest.fixture
def rtx():
    pytest.importorskip("tensorrt_rtx")
    return engines.TensorRT((engines.RTX,))


@pytest.fixture
def machine(monkeypatch, rtx):
    """A machine with the stand-in GPU, TensorRT and onnxruntime-gpu."""
    machine = standin.Machine(pytest.importorskip("cuda.bindings.runtime"), rtx.api)
    monkeypatch.setattr(stream, "cudart", lambda: machine.cudart)
    for module in (devices, doctor):
        monkeypatch.setattr(module, "has_driver", lambda: True)
    monkeypatch.setattr(engines, "import_module", lambda name: rtx.api)
    monkeypatch.setattr(engines.TensorRT, "build", lambda *arguments: machine.build(*arguments))
    monkeypatch.setattr(rtx.api, "Runtime", partial(standin.Runtime, machine))
    monkeypatch.setattr(onnxruntime, "InferenceSession", machine.inference_session)
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    return machine
