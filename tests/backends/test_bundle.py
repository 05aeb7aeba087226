import json
import shutil

import pytest

from connectome_runtime.errors import InputError
from connectome_runtime.inference.bundle import Bundle, Port
from connectome_runtime.inference.onnx_cpu import CpuRunner


@pytest.fixture
def copy(toy, tmp_path):
    return shutil.copytree(toy.folder, tmp_path / "a copy, é")


def edit(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_a_moved_bundle_holds_what_was_exported(toy, copy):
    bundle = Bundle.load(str(copy))
    model = bundle["diffuser"]
    assert (bundle.sha256, model.nodes) == (toy.sha256, 4)
    assert model.metadata == {"trained_on": {"people": 3}}
    assert model.array("mean").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert model.graphs["step"].inputs["x"] == Port((8, 4, 4), "float32", batched=True)
    assert model.graphs["step"].inputs["scale"] == Port((2,), "float32", batched=False)
    CpuRunner().session(model.graphs["step"])


@pytest.mark.parametrize("name", ["diffuser.step.onnx", "diffuser.mean.npy"])
def test_a_changed_or_missing_file_is_refused(copy, name):
    content = bytearray((copy / name).read_bytes())
    content[-1] ^= 1
    (copy / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: its hash does not match"):
        Bundle.load(copy)
    (copy / name).unlink()
    with pytest.raises(InputError, match=f"lists '{name}', which is not a file"):
        Bundle.load(copy)


def test_a_file_changed_after_loading_is_refused(copy):
    model = Bundle.load(copy)["diffuser"]
    for file in model.files():
        file.path.write_bytes(b"")
    for use in (lambda: model.array("mean"), lambda: CpuRunner().session(model.graphs["step"])):
        with pytest.raises(InputError, match="hash does not match"):
            use()


def test_a_newer_format_is_refused(copy):
    edit(copy, lambda manifest: manifest.update(format_version=2, models="anything"))
    with pytest.raises(InputError, match=r"format 2 is newer.*upgrade"):
        Bundle.load(copy)


def test_a_manifest_reaches_no_file_outside_its_folder(copy):
    shutil.copy(copy / "diffuser.mean.npy", copy.parent)
    edit(copy, lambda m: m["models"]["diffuser"]["arrays"].update(mean="../diffuser.mean.npy"))
    with pytest.raises(InputError, match="not a file in this folder"):
        Bundle.load(copy)


@pytest.mark.parametrize("content", [b"", b"[]", b'{"name": "a web app"}', b"\xff\x00\x01", b"1"])
def test_a_damaged_manifest_gets_one_line(copy, content):
    (copy / "manifest.json").write_bytes(content)
    with pytest.raises(InputError, match=r"^[^\n]*damaged[^\n]*$"):
        Bundle.load(copy)


def test_a_checkpoint_or_a_missing_model_gets_a_remedy(toy, tmp_path):
    (tmp_path / "model.pt").touch()
    with pytest.raises(InputError, match=r"model.pt: not a bundle.*connectome-export"):
        Bundle.load(tmp_path / "model.pt")
    with pytest.raises(InputError, match="no gtg model, only diffuser"):
        toy["gtg"]
