"""The little that the service needs to know of a DICOM file, and when a series looks complete."""

import hashlib
import io
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from pydicom.dataset import Dataset
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from connectome_runtime.errors import InputError

MAX_BYTES = 2**31
MAGIC = slice(128, 132), b"DICM"

_UID = re.compile(r"[0-9.]{1,64}")
_THINNEST_SLICE = 5  # in tenths of a millimetre; less is the jitter of one mosaic's position
_PIXEL_DATA = b"\xe0\x7f\x10\x00"
_TAGS: list[int] = [
    Tag(keyword)
    for keyword in (
        "SOPInstanceUID",
        "Modality",
        "StudyInstanceUID",
        "SeriesInstanceUID",
        "InstanceNumber",
        "ImagePositionPatient",
        "ImagesInAcquisition",
        "NumberOfSeriesRelatedInstances",
        "NumberOfFrames",
        "Rows",
        "Columns",
        "BitsAllocated",
    )
]
_LAST_TAG = int(max(_TAGS))


@dataclass(frozen=True)
class Image:
    """One DICOM file. Of the sender's text only well-formed UIDs are kept."""

    series: str  # opaque(SeriesInstanceUID)
    instance: str  # opaque(SOPInstanceUID)
    series_uid: str | None
    study_uid: str | None
    mr: bool  # a magnetic resonance picture, as opposed to a report, a CT and so on
    number: int | None
    place: str  # the same for all pictures of one slice
    promised: int  # how many files the header says the series has at least
    intact: bool  # the file reaches the end of its pixels
    pixels: int  # their checksum, which a change of encoding leaves alone


def opaque(text: str | bytes) -> str:
    """A stand-in for `text` that is safe in a path and in a log."""
    return hashlib.sha256(text if isinstance(text, bytes) else text.encode()).hexdigest()[:16]


def read_image(data: bytes) -> Image:
    """Describe the bytes of a DICOM file, parsing only the start of its header."""
    stream = io.BytesIO(data)
    try:
        header = read_partial(
            stream, stop_when=lambda tag, *_: int(tag) > _LAST_TAG, specific_tags=_TAGS
        )
        series, instance = str(header.SeriesInstanceUID or ""), str(header.SOPInstanceUID or "")
        study = str(header.get("StudyInstanceUID", ""))
        mr = header.get("Modality") == "MR" and "Rows" in header
        syntax = header.file_meta.TransferSyntaxUID
        plain = syntax.is_transfer_syntax and syntax.is_little_endian
        plain = plain and not (syntax.is_compressed or syntax.is_deflated)
    except Exception as error:  # pydicom has no common base for what bad bytes raise
        raise InputError("not a DICOM file with a series and an instance UID") from error
    if not (series and instance):
        raise InputError("a DICOM file whose series or instance UID is empty")

    size = _pixel_bytes(header) if mr and plain else 0
    return Image(
        series=opaque(series),
        instance=opaque(instance),
        series_uid=series if _UID.fullmatch(series) else None,
        study_uid=study if _UID.fullmatch(study) else None,
        mr=mr,
        number=_integer(header, "InstanceNumber"),
        place=_place(header),
        promised=max(
            _integer(header, "ImagesInAcquisition") or 0,
            _integer(header, "NumberOfSeriesRelatedInstances") or 0,
        ),
        intact=not size or 0 <= data.find(_PIXEL_DATA, stream.tell()) <= len(data) - size - 8,
        pixels=zlib.crc32(memoryview(data)[-size:]),
    )


def has_holes(images: Sequence[Image]) -> bool:
    """Whether the headers show that files of the series are absent or cut short."""
    volumes = Counter(image.place for image in images)
    ragged = len(set(volumes.values())) > 1
    if ragged or _skips_a_slice(volumes) or not all(image.intact for image in images):
        return True
    # Single slices that fill a grid may be numbered with gaps, as when an archive drops volumes.
    numbers = {image.number for image in images if image.number is not None}
    return len(volumes) == 1 and bool(numbers) and len(numbers) <= max(numbers) - min(*numbers, 1)


def falls_short(images: Sequence[Image]) -> bool:
    """Whether a header promises more files. Some count slices of a mosaic, so it is only a hint."""
    return any(image.promised > len(images) for image in images)


def _skips_a_slice(places: Iterable[str]) -> bool:
    points = [[int(tenths) for tenths in place.split()] for place in places if place]
    if len(points) < 3:
        return False
    end = max(points, key=partial(math.dist, points[0]))
    steps = [b - a for a, b in pairwise(sorted(math.dist(end, point) for point in points))]
    return max(steps) > 1.5 * min(steps) >= _THINNEST_SLICE


def _integer(header: Dataset, keyword: str) -> int | None:
    try:
        return int(header[keyword].value)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def _place(header: Dataset) -> str:
    """The position of the slice or mosaic, to 0.1 mm. Multi-frame files have none here."""
    try:
        x, y, z = (round(min(max(float(mm), -1e6), 1e6) * 10) for mm in header.ImagePositionPatient)
        return f"{x} {y} {z}"
    except (AttributeError, TypeError, ValueError):
        return ""


def _pixel_bytes(header: Dataset) -> int:
    rows, columns, bits, frames = (
        _integer(header, keyword) or 1
        for keyword in ("Rows", "Columns", "BitsAllocated", "NumberOfFrames")
    )
    return max(rows * columns * frames * bits // 8, 0)
