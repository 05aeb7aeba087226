import os
import shutil
import signal
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch

from connectome_runtime.errors import ConnectomeError, DeviceError, InputError
from connectome_training.checkpoint import Checkpoint
from connectome_training.loop import Schedule, fit
from connectome_training.run import start
from tests.training import job


def test_learns_and_writes_curves(tmp_path):
    model, _ = job.train(tmp_path / "model.pt")
    assert model.weight[0].tolist() == pytest.approx([1, -2, 0.5], abs=0.01)
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["model.curves.svg", "model.curves.tsv", "model.pt"]
    header, *rows = (tmp_path / "model.curves.tsv").read_text().splitlines()
    assert set(header.split("\t")) == {"stage", "epoch", "loss", "validation_loss"}
    assert len(rows) == job.SCHEDULE.epochs + 1
    lines = ElementTree.parse(tmp_path / "model.curves.svg").findall(".//{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [30, 31]


def test_steps_as_pytorchs_adamw_does():
    ours, theirs = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)
    theirs.load_state_dict(ours.state_dict())
    inputs = torch.tensor([[1.0, -3.0]])
    schedule = Schedule(5, 1, 0.1, weight_decay=0.2, anneal=False)
    fit(ours, lambda _: {"loss": ours(inputs).square().sum()}, 1, schedule)
    optimiser = torch.optim.AdamW(theirs.parameters(), 0.1, weight_decay=0.2)
    for _ in range(5):
        optimiser.zero_grad()
        theirs(inputs).square().sum().backward()
        optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_keeps_the_best_weights_and_loses_patience():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    curve = fit(
        model,
        lambda _: {"loss": -model.weight.sum()},
        1,
        Schedule(100, 1, 0.1, anneal=False, patience=2),
        lambda: {"loss": (model.weight - 0.3).abs().sum()},
    )
    assert model.weight.item() == pytest.approx(0.3, abs=1e-5)
    assert curve[-1]["epoch"] == 5


def test_divergence_is_an_error():
    model = torch.nn.Linear(1, 1)
    with pytest.raises(ConnectomeError, match="diverged in epoch 1"):
        fit(model, lambda _: {"loss": model.weight.sum() / 0}, 1, Schedule(3, 1, 0.1))


def test_a_killed_job_resumes_exactly_and_another_job_does_not(tmp_path):
    unbroken, all_steps = job.train(tmp_path / "unbroken.pt", noise=0.1)
    killed = subprocess.run([sys.executable, job.__file__, tmp_path / "killed.pt", "63"])
    assert killed.returncode == -signal.SIGKILL
    assert not (tmp_path / "killed.pt").exists()
    shutil.copytree(tmp_path / "killed.resume", tmp_path / "other.resume")

    resumed, steps = job.train(tmp_path / "killed.pt", noise=0.1)
    assert steps == all_steps - 60
    assert torch.equal(resumed.weight, unbroken.weight)
    curves = [(tmp_path / f"{name}.curves.tsv").read_text() for name in ("killed", "unbroken")]
    assert curves[0] == curves[1]
    assert job.train(tmp_path / "other.pt", identity="other data")[1] == all_steps


def test_two_processes_train_as_one_does(tmp_path):
    alone, _ = job.train(tmp_path / "alone.pt")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*torchrun, *loopback, job.__file__, tmp_path / "two.pt"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
    )
    together = Checkpoint.load(tmp_path / "two.pt")
    assert together.trained_on == {"processes": 2}
    torch.testing.assert_close(together.state, alone.state_dict(), atol=1e-5, rtol=0)


def test_refusals_come_before_training(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.pt"), start(tmp_path / "data.npy"):
        pass
    if not torch.cuda.is_available():
        with pytest.raises(DeviceError, match="no CUDA device"), start(None, "cuda"):
            pass
