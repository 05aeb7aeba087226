"""connectome-serve as a process, with the real pipeline."""

import json
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from connectome_runtime.simulation.demo import demo_scan, write_series

from .dicom import SECRET, diffusion_series, save, send, stack

# pynetdicom installs a program of the same name beside Python.
STORESCU = Path("/usr/bin/storescu")


@contextmanager
def serving(folder, *options):
    (folder / "in").mkdir(exist_ok=True)
    places = ["--watch", folder / "in", "-o", folder / "out", "--spool", folder / "spool"]
    command = [Path(sys.executable).with_name("connectome-serve"), *places, "--dicom-port", "0"]
    log = folder / "log"
    with log.open("a") as file:
        start = file.tell()
        process = subprocess.Popen([*command, *options], stdout=file, stderr=file)
    try:
        wait_for(lambda: "listening" in log.read_text()[start:], process)
        yield process, int(log.read_text().rpartition("127.0.0.1:")[2].split()[0])
    finally:
        process.kill()
        process.wait()


def wait_for(condition, process=None):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.05)


def index(folder):
    return [line.split("\t") for line in (folder / "out/index.tsv").read_text().splitlines()[1:]]


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def assert_no_secret(folder):
    for path in [folder / "log", *(folder / "out").rglob("*")]:
        assert SECRET not in str(path)
        assert path.is_dir() or SECRET.encode() not in path.read_bytes()


def test_dicom_and_nifti_survive_a_kill_and_give_the_same_connectome(tmp_path):
    scan = demo_scan()
    images = diffusion_series(scan, "1.2.3.4")
    with serving(tmp_path, "--settle", "600") as (process, port):
        assert send(images[:20] + stack("1.5"), port) == [0] * 26
        children = psutil.Process(process.pid).children()
        process.kill()
        wait_for(lambda: all(map(is_gone, children)))
    save(images[20:], tmp_path / "in" / SECRET)
    write_series(scan, tmp_path / "in")
    whole = (tmp_path / "in/dwi.nii.gz").read_bytes()
    (tmp_path / "in/cut.nii.gz").write_bytes(whole[:200])

    with serving(tmp_path, "--settle", "0.2", "--patience", "0.5") as (process, port):
        wait_for(lambda: len(index(tmp_path)) == 4, process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    rows = {row[4] if row[4] != "n/a" else row[0]: row for row in index(tmp_path)}
    assert rows["cut"][1] == "fail"
    assert rows["1.5"][1] == "ignored"
    by_dicom, by_nifti = (tmp_path / "out" / rows[key][0] for key in ("1.2.3.4", "dwi"))
    assert json.loads((by_dicom / "result.json").read_text())["source"]["images"] == len(images)
    assert "1.2.3.4" in (by_dicom / "report.html").read_text()
    weights = [np.loadtxt(folder / "measured.tsv").ravel() for folder in (by_dicom, by_nifti)]
    assert np.corrcoef(weights)[0, 1] > 0.99
    assert (tmp_path / "log").read_text().endswith("stopped\n")
    assert_no_secret(tmp_path)


@pytest.mark.skipif(not STORESCU.exists(), reason="needs DCMTK")
def test_a_real_series_from_a_real_client(shared, tmp_path):
    zipfile.ZipFile(shared / "dicom/siemens_decub_hfs.zip").extractall(tmp_path / "dicom")
    with serving(tmp_path, "--settle", "0.2") as (process, port):
        address = ["-aec", "CONNECTOME", "127.0.0.1", str(port)]
        subprocess.run([STORESCU, "+sd", "+r", *address, tmp_path / "dicom"], check=True)
        wait_for(lambda: index(tmp_path), process)
    ((result, status, *_),) = index(tmp_path)
    assert status in ("pass", "warn")
    assert np.loadtxt(tmp_path / "out" / result / "connectome.tsv").shape == (90, 90)
    assert_no_secret(tmp_path)
