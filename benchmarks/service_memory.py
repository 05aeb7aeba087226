"""The service's memory over many series in a row, each sent by DCMTK's storescu.

python -m benchmarks.service_memory [--scans 200]
"""

import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import click
import psutil
import pydicom
from pydicom.uid import generate_uid

from benchmarks.common import SHARED, table
from benchmarks.speed.service import serving, storescu, wait_for


def measure(folder: Path, scans: int) -> Iterator[tuple[int, ...]]:
    with zipfile.ZipFile(SHARED / "dicom" / "siemens_decub_hfs.zip") as archive:
        names = [name for name in archive.namelist() if name.endswith(".dcm")]
        images = [pydicom.dcmread(archive.open(name)) for name in names]
    (series := folder / "series").mkdir()
    index = folder / "results" / "index.tsv"
    options = "--settle", "0.2", "--patience", "5", "--keep-days", "0"
    with serving(folder, *options) as (process, port):
        service = psutil.Process(process.pid)
        for count in range(1, scans + 1):
            uid = generate_uid()
            for number, image in enumerate(images):
                image.SeriesInstanceUID, image.SOPInstanceUID = uid, generate_uid()
                image.save_as(series / f"{number}.dcm", enforce_file_format=True)
            storescu(series, port)
            wait_for(lambda uid=uid: uid in index.read_text(), process)
            if count in (1, 10, scans) or count % 50 == 0:
                worker = max(child.memory_info().rss for child in service.children())
                yield (
                    count,
                    len(list(folder.glob("results/*/connectome.tsv"))),
                    *(round(size / 1e6) for size in (service.memory_info().rss, worker)),
                    service.num_fds(),
                )


@click.command()
@click.option("--scans", default=200, show_default=True)
def main(scans: int) -> None:
    header = "Series sent", "Connectomes", "Service (MB)", "Worker (MB)", "Service's open files"
    with tempfile.TemporaryDirectory() as folder:
        table(header, measure(Path(folder), scans))


if __name__ == "__main__":
    main()
