"""DICOM series made up for tests, and a sender for them."""

import io
import socket

import numpy as np
from pydicom import Dataset, dcmwrite, uid
from pynetdicom import AE, evt

SECRET = "MARKER"
STUDY = "1.2.3"


def picture(series, number, place=0.0, pixels=None, **fields):
    pixels = np.full((4, 4), number) if pixels is None else pixels
    image = Dataset()
    image.update(
        {
            "SOPClassUID": uid.MRImageStorage,
            "SOPInstanceUID": f"{series}.{number}",
            "SeriesInstanceUID": series,
            "StudyInstanceUID": STUDY,
            "Modality": "MR",
            "PatientName": f"{SECRET}^NAME",
            "PatientID": f"{SECRET}-ID",
            "SeriesDescription": f"{SECRET}/../..",
            "InstanceNumber": number,
            "ImagePositionPatient": [0, 0, place],
            "Rows": pixels.shape[0],
            "Columns": pixels.shape[1],
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsAllocated": 16,
            "BitsStored": 16,
            "HighBit": 15,
            "PixelRepresentation": 0,
            "PixelData": np.rint(pixels).astype("<u2").tobytes(),
        }
        | fields
    )
    image.ensure_file_meta()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return image


def stack(series="1.2.3.4", slices=2, volumes=3):
    """Tiny images, volume after volume."""
    return [picture(series, 1 + i, i % slices) for i in range(slices * volumes)]


def diffusion_series(scan, series="1.2.3.4"):
    """A raw scan as single slices with the standard diffusion fields."""
    to_lps = np.diag([-1.0, -1.0, 1.0]) @ scan.grid.affine[:3]
    axes, spacing = to_lps[:, :3] / scan.grid.spacing, scan.grid.spacing
    content, images = scan.content, []
    for volume, b, direction in zip(
        content.volumes, content.bvals, content.directions, strict=True
    ):
        for index, pixels in enumerate(volume):
            fields = {
                "Manufacturer": "Philips",
                "ImageType": ["ORIGINAL", "PRIMARY", "M_SE", "M", "SE"],
                "SeriesNumber": 1,
                "ImagePositionPatient": _decimals(to_lps @ [index, 0, 0, 1]),
                "ImageOrientationPatient": _decimals([*axes[:, 2], *axes[:, 1]]),
                "PixelSpacing": _decimals(spacing[1:]),
                "SliceThickness": _decimals(spacing)[0],
                "PatientPosition": "HFS",
                "DiffusionBValue": float(b),
                "DiffusionGradientOrientation": (direction * [-1, -1, 1]).tolist(),
            }
            images.append(picture(series, len(images) + 1, pixels=pixels.clip(0), **fields))
    return images


def encoded(image):
    file = io.BytesIO()
    dcmwrite(file, image, enforce_file_format=True)
    return file.getvalue()


def save(images, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for image in images:
        (folder / image.SOPInstanceUID).write_bytes(encoded(image))


def associate(port, called="CONNECTOME", calling="SCANNER", **more):
    sender = AE(calling)
    for sop_class in (uid.MRImageStorage, uid.CTImageStorage, "1.2.840.10008.1.1"):
        sender.add_requested_context(sop_class, uid.ExplicitVRLittleEndian)
    handlers = [(evt.EVT_CONN_OPEN, _send_at_once)]
    return sender.associate("127.0.0.1", port, ae_title=called, evt_handlers=handlers, **more)


def send(images, port, **more):
    """The status of each image."""
    association = associate(port, **more)
    statuses = [association.send_c_store(image).Status for image in images]
    association.release()
    return statuses


def _send_at_once(event):
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _decimals(values):
    return [f"{value:.5f}" for value in values]
