"""The service from last image to report, the report itself, and a cohort.

python -m benchmarks.speed.service [--cohort 200]
"""

import os
import shutil
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks.common import SHARED, command, seconds, table
from connectome_runtime.report.scan_page import scan_page
from connectome_runtime.service.settings import Settings

SCAN = SHARED / "scans" / "toshiba_ortho"


def rows(cohort: int = 200) -> Iterator[tuple[str, str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _service(Path(folder))
        yield from _cohort(Path(folder), cohort)


@contextmanager
def serving(folder: Path, *options: str) -> Iterator[tuple[subprocess.Popen, str]]:
    """A warm connectome-serve on loopback, and its port."""
    log = folder / "log"
    places = ["-o", folder / "results", "--spool", folder / "spool", "--dicom-port", "0"]
    with log.open("w") as file:
        process = subprocess.Popen(command("connectome-serve", *places, *options), stderr=file)
    try:
        wait_for(lambda: "ready" in log.read_text(), process)
        yield process, log.read_text().rpartition("127.0.0.1:")[2].split()[0]
    finally:
        process.terminate()
        process.wait()


def storescu(folder: Path, port: str) -> None:
    """Send with DCMTK's program, not pynetdicom's of the same name."""
    program = shutil.which("storescu", path=f"{os.defpath}:/usr/local/bin")
    if program is None:
        raise click.ClickException("this benchmark needs DCMTK's storescu")
    address = ["-aec", "CONNECTOME", "127.0.0.1", port]
    subprocess.run([program, "+sd", "+r", *address, folder], check=True)


def wait_for(condition: Callable[[], object], process: subprocess.Popen) -> None:
    while not condition():
        if process.poll() is not None:
            raise click.ClickException("connectome-serve has stopped")
        time.sleep(0.02)


def _service(folder: Path) -> Iterator[tuple[str, str, str]]:
    def reports() -> list[Path]:
        return list(folder.glob("results/*/report.html"))

    with serving(folder) as (process, port):
        for done, archive in enumerate(sorted((SHARED / "dicom").glob("*.zip"))):
            zipfile.ZipFile(archive).extractall(series := folder / archive.stem)
            count = len(list(series.rglob("*.dcm")))
            start = time.perf_counter()
            storescu(series, port)
            sent = time.perf_counter()
            wait_for(lambda done=done: len(reports()) > done, process)
            yield (
                f"Service, last image to report: {archive.stem}",
                f"{time.perf_counter() - sent:.1f} s",
                f"{Settings.settle:g} s of it is the wait for more;"
                f" its {count} images took {sent - start:.1f} s to receive",
            )
    yield (
        "A scan's HTML report, warm",
        f"{seconds(lambda: scan_page(reports()[0].parent)):.2f} s",
        "",
    )


def _cohort(folder: Path, size: int) -> Iterator[tuple[str, str, str]]:
    root, jobs = folder / "bids", str(os.cpu_count())
    for number in range(size):
        (dwi := root / f"sub-{number:03}" / "dwi").mkdir(parents=True)
        (dwi / f"sub-{number:03}_dwi.nii.gz").symlink_to(SCAN / "dwi.nii.gz")
    for name in ("dwi.bval", "dwi.bvec"):
        shutil.copy(SCAN / name, root)

    def timed(*arguments: str) -> float:
        line = command("connectome-bids", root, folder / "derivatives", *arguments)
        return seconds(lambda: subprocess.run(line, check=True, capture_output=True), 1, False)

    first = timed("participant", "--jobs", jobs)
    note = f"{first / size:.2f} s a scan with its report; copies of {SCAN.name}; --jobs {jobs}"
    yield f"A cohort of {size}", f"{first:.0f} s", note
    yield "The same again, all current", f"{timed('participant'):.1f} s", "every input is hashed"
    yield "Its group level", f"{timed('group'):.1f} s", ""


@click.command()
@click.option("--cohort", default=200, show_default=True, help="How many scans it has.")
def main(cohort: int) -> None:
    table(("What", "Time", "Note"), rows(cohort))


if __name__ == "__main__":
    main()
