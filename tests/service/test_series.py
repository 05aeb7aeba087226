"""When a DICOM series is processed, and how often."""

import errno
import json
import logging
import shutil

import pytest
from pydicom import uid

from connectome_runtime.errors import ConnectomeError
from connectome_runtime.io.dicom import NoDiffusionSeries
from connectome_runtime.service.images import opaque
from connectome_runtime.service.ledger import Ledger

from .dicom import SECRET, STUDY, associate, encoded, picture, save, send, stack


def counts(bench):
    return [run["images"] for run in bench.runs]


def test_a_whole_series_is_processed_once_it_has_settled_and_can_be_traced(bench):
    assert send(stack("1.2.3.4"), bench.start().port) == [0] * 6
    bench.wait(1)
    assert not bench.runs
    bench.wait(1.5)
    (row,) = bench.index()
    assert (row["status"], row["series_uid"], row["study_uid"]) == ("pass", "1.2.3.4", STUDY)
    record = json.loads((bench.output / row["result"] / "result.json").read_text())
    assert (record["source"]["series_uid"], record["source"]["images"]) == ("1.2.3.4", 6)


def test_a_series_with_a_hole_waits_for_the_image(bench):
    first, *rest = stack()
    send(rest, bench.start().port)
    bench.wait(10)
    assert not bench.runs
    send([first], bench.port)
    bench.wait()
    assert counts(bench) == [6]
    assert bench.index()[0]["status"] == "pass"


@pytest.mark.parametrize("slices", [1, 2])
def test_a_hole_that_is_never_filled_is_reported(bench, slices):
    images = stack(slices=slices, volumes=4)
    send(images[:2] + images[3:], bench.start().port)
    bench.wait(59)
    assert not bench.runs
    bench.wait(2)
    assert (bench.index()[0]["status"], bench.index()[0]["note"]) == ("warn", "incomplete_series")


def test_a_series_waits_for_a_slice_that_every_volume_lacks(bench):
    images = stack(slices=5, volumes=2)
    save([image for image in images if image.ImagePositionPatient[2] != 2], bench.watch)
    bench.start().wait(10)
    assert not bench.runs
    save(images, bench.watch)
    bench.wait()
    assert counts(bench) == [10]


def test_a_series_waits_for_as_many_images_as_its_header_promises(bench):
    images = [picture("1.9", number, ImagesInAcquisition=3) for number in (1, 2, 3)]
    send(images[:2], bench.start().port)
    bench.wait(10)
    assert not bench.runs


@pytest.mark.parametrize("ending", ["release", "abort"])
def test_a_series_waits_while_its_sender_may_have_more(bench, ending):
    association = associate(bench.start().port)
    for image in stack():
        association.send_c_store(image)
    bench.wait(10)
    assert not bench.runs
    getattr(association, ending)()
    bench.wait(1)
    assert len(bench.runs) == (ending == "release")
    bench.wait(60)
    assert counts(bench) == [6]


def test_a_scanner_that_sends_each_volume_as_it_is_acquired_gets_one_result(bench):
    images = stack(volumes=5)
    bench.start().faults.append(NoDiffusionSeries(bench.watch, "only one volume", ""))
    for start in range(0, 10, 2):
        send(images[start : start + 2], bench.port)
        bench.wait(8)
    assert not bench.runs
    bench.wait(9)
    assert counts(bench) == [10]


def test_a_repeat_is_not_processed_again_whichever_way_it_comes(bench):
    images = stack()
    send(images, bench.start().port)
    bench.wait()
    send(images[::-1], bench.port)
    bench.wait()
    for image in images:
        image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    save(images, bench.watch / "export")
    bench.wait()
    bench.start().wait()
    assert counts(bench) == [6]
    assert len(list(bench.spool.rglob("*.dcm"))) == 6


def test_a_late_or_corrected_image_replaces_the_result_at_once(bench):
    images = stack(slices=1, volumes=8)
    send(images[:-1], bench.start().port)
    bench.wait(30)
    send(images[-1:], bench.port)
    bench.wait()
    images[0].PixelData = bytes(32)
    send(images[:1], bench.port)
    bench.wait()
    assert counts(bench) == [7, 8, 8]
    assert [path.read_text() for path in bench.output.rglob("connectome.tsv")] == ["3"]


def test_a_part_of_a_series_never_replaces_the_result_of_the_whole(bench):
    images = stack()
    save(images, bench.watch / "export")
    bench.start().wait()
    shutil.rmtree(bench.watch / "export")
    send(images[:2], bench.port)
    bench.wait(100)
    assert counts(bench) == [6]


def test_series_are_told_apart_across_folders_and_others_are_ignored(bench):
    first, second = stack("1.1"), stack("1.2", volumes=4)
    ct = picture("1.3", 1, Modality="CT", SOPClassUID=uid.CTImageStorage)
    save([*first[:3], *second, ct], bench.watch / "a")
    save(first[3:], bench.watch / "b" / "c")
    (bench.watch / "notes.txt").write_text("not DICOM")
    bench.start().wait()
    assert {run["series_uid"]: run["images"] for run in bench.runs} == {"1.1": 6, "1.2": 8}

    bench.faults.append(NoDiffusionSeries(bench.watch, "no directions", ""))
    assert send([ct, *stack("1.4")], bench.port) == [0] * 7
    bench.wait()
    assert [row["status"] for row in bench.index()] == ["pass", "pass", "ignored"]
    assert len(list(bench.output.glob("*/"))) == 2


def test_a_file_that_is_still_being_copied_holds_its_series_back(bench):
    *images, last = stack(slices=1)
    save(images, bench.watch)
    (bench.watch / "last").write_bytes(encoded(last)[:-5])
    bench.start().wait(10)
    assert not bench.runs
    (bench.watch / "last").write_bytes(encoded(last))
    bench.wait()
    assert counts(bench) == [3]


def test_a_fault_on_one_scan_is_recorded_without_its_text_and_stops_nothing(bench, caplog):
    caplog.set_level(logging.INFO, "connectome_runtime")
    bench.start().faults.append(ValueError(f"bad name {SECRET}"))
    send(stack("1.1") + stack("1.2"), bench.port)
    bench.wait()
    assert sorted(row["status"] for row in bench.index()) == ["fail", "pass"]
    outputs = [path for path in bench.output.rglob("*") if path.is_file()]
    assert "crashed" in caplog.text
    assert SECRET not in caplog.text + "".join(f"{path}{path.read_text()}" for path in outputs)


def test_a_scan_that_crashed_is_tried_again_only_if_it_is_sent_again(bench):
    bench.start().faults.append(MemoryError())
    send(stack(), bench.port)
    bench.wait()
    bench.start().wait(100)
    assert not bench.runs
    send(stack(), bench.port)
    bench.wait()
    assert counts(bench) == [6]


def test_files_of_a_folder_that_is_no_longer_watched_hold_nothing_up(bench):
    save(stack(), bench.watch)
    bench.start().wait(0)
    bench.stop()
    shutil.rmtree(bench.watch)
    send(stack(volumes=2), bench.start(watch=None).port)
    bench.wait()
    assert counts(bench) == [4]


def test_a_full_disk_postpones_a_scan_and_does_not_fail_it(bench, caplog):
    bench.start().faults.append(OSError(errno.ENOSPC, "No space left on device", SECRET))
    send(stack(), bench.port)
    bench.wait()
    assert not bench.index()
    assert "No space left" in caplog.text and SECRET not in caplog.text
    bench.wait(61)
    assert counts(bench) == [6]


def test_a_restart_does_what_was_waiting_even_if_the_ledger_was_lost(bench):
    send(stack("1.1"), bench.start().port)
    bench.wait()
    send(stack("1.2"), bench.port)
    bench.stop()
    (bench.spool / "ledger.sqlite").write_bytes(b"")
    bench.start().wait()
    assert [run["series_uid"] for run in bench.runs] == ["1.1", "1.2"]
    assert {row["result"] for row in bench.index()} == {
        f"series-{opaque(u)}" for u in ("1.1", "1.2")
    }


def test_a_kill_just_after_a_result_is_written_does_not_repeat_the_work(bench, monkeypatch):
    send(stack(), bench.start().port)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Ledger, "rest", lambda *_, **__: exit())
        bench.wait()
    bench.start().wait()
    assert counts(bench) == [6]
    assert len(bench.index()) == 1


def test_received_images_are_deleted_only_on_request_and_once_finished(bench):
    send(stack("1.1"), bench.start().port)
    bench.wait(1e8)
    bench.service.clear_spool()
    assert len(list(bench.spool.rglob("*.dcm"))) == 6
    send(stack("1.2", volumes=2), bench.start(keep_days=0).port)
    bench.now += 100
    bench.service.clear_spool()
    assert len(list(bench.spool.rglob("*.dcm"))) == 4


def test_a_second_service_cannot_share_the_spool(bench):
    bench.start()
    with pytest.raises(ConnectomeError, match="another connectome-serve"):
        Ledger(bench.spool / "ledger.sqlite", 60)
