"""The DICOM listener's guards."""

import shutil
import socket
import ssl
import subprocess
from contextlib import suppress

import numpy as np
import psutil
import pytest
from pydicom import dcmread

from connectome_runtime.errors import ConnectomeError
from connectome_runtime.service.settings import Listener, Tls

from .dicom import associate, picture, send, stack


def test_it_listens_on_loopback_and_answers_an_echo(bench):
    port = bench.start().port
    sockets = psutil.Process().net_connections()
    assert [each.laddr.ip for each in sockets if each.laddr.port == port] == ["127.0.0.1"]
    association = associate(port)
    assert association.send_c_echo().Status == 0
    association.release()


def test_ae_titles_are_checked(bench):
    port = bench.start(listener=Listener(0, title="EDGE", callers=("MR1",))).port
    assert associate(port, called="OTHER", calling="MR1").is_rejected
    assert associate(port, called="EDGE", calling="MR2").is_rejected
    assert send(stack()[:1], port, called="EDGE", calling="MR1") == [0]


def test_an_acknowledged_image_is_in_a_private_file(bench):
    association, image = associate(bench.start().port), stack()[0]
    assert association.send_c_store(image).Status == 0
    (file,) = bench.spool.rglob("*.dcm")
    assert dcmread(file).PixelData == image.PixelData
    assert not any(path.stat().st_mode & 0o077 for path in [bench.spool, *bench.spool.rglob("*")])
    association.release()


@pytest.mark.filterwarnings("ignore")
def test_a_senders_text_makes_no_path_and_reaches_no_output(bench, tmp_path):
    image = picture("1.1", 1, SeriesInstanceUID="../../odd", SOPInstanceUID="../odd")
    assert send([image], bench.start().port) == [0]
    bench.wait()
    assert bench.runs[0]["series_uid"] is None
    assert not list(tmp_path.rglob("*odd*"))
    assert "odd" not in (bench.output / "index.tsv").read_text()


def test_an_image_with_no_series_or_too_few_pixels_is_refused(bench):
    images = [picture("1.1", 1, SeriesInstanceUID=""), picture("1.1", 2, Rows=64), *stack()[:1]]
    assert send(images, bench.start().port) == [0xC000, 0xC000, 0]


def test_a_full_spool_refuses_new_images_until_there_is_room(bench):
    images = [picture("1.1", number, pixels=np.ones((100, 100))) for number in (1, 2, 3)]
    port = bench.start(spool_limit=50_000).port
    assert send([*images, images[0]], port) == [0, 0, 0xA700, 0]
    bench.wait(10)
    assert not bench.runs
    shutil.rmtree(next((bench.spool / "images").iterdir()))
    bench.wait(0)
    assert send(images[2:], port) == [0]


def test_an_object_that_could_never_fit_is_cut_off(bench):
    association = associate(bench.start(spool_limit=1000).port)
    assert "Status" not in association.send_c_store(picture("1.1", 1, pixels=np.ones((999, 2000))))
    assert not list(bench.spool.rglob("*.dcm"))


def test_a_sender_that_stalls_is_cut_off_at_shutdown(bench):
    with socket.create_connection(("127.0.0.1", bench.start().port), timeout=5) as stalled:
        stalled.send(b"\x01")
        assert send(stack()[:1], bench.port) == [0]
        bench.stop()
        assert stalled.recv(1) == b""


def test_a_port_in_use_gets_one_clear_line(bench):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listener = Listener(taken.getsockname()[1])
        with pytest.raises(ConnectomeError, match=r"cannot listen on 127\.0\.0\.1"):
            bench.start(listener=listener)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_takes_only_senders_with_a_trusted_certificate(bench, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=edge"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True)
    port = bench.start(listener=Listener(0, tls=Tls(certificate, key, certificate))).port
    context = ssl.create_default_context(cafile=certificate)
    for refused in ({}, {"tls_args": (context, "edge")}):
        with suppress(ssl.SSLError):
            assert not associate(port, **refused).is_established
    context.load_cert_chain(certificate, key)
    with socket.create_connection(("127.0.0.1", port)):  # a silent peer holds nobody up
        assert send(stack()[:2], port, tls_args=(context, "edge")) == [0, 0]
