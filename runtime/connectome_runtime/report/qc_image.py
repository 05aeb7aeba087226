"""qc.png: the regions over the scan's FA, the matrix and the findings.

It is drawn straight in palette indices, which leaves a third of RGB's bytes to compress.
"""

import colorsys
import textwrap
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from connectome_runtime.imaging.measurement import Measurement
from connectome_runtime.result import Result

TILE = 200  # pixels, which span as many millimetres
COLUMNS, MARGIN, LINE = 4, 12, 19
CELL = 4  # pixels for each entry of the matrix
MATRIX_LEFT = COLUMNS * TILE + 2 * MARGIN
TOP = 40
WIDTH = MATRIX_LEFT + 90 * CELL + MARGIN
# (array axis, share of the way along the brain): four axial, two coronal and two sagittal slices
SLICES = ((0, 0.3), (0, 0.45), (0, 0.6), (0, 0.78), (1, 0.33), (1, 0.58), (2, 0.3), (2, 0.54))

WHITE = 95  # indices up to here are greys, so that text on black is smooth
REGIONS = WHITE  # plus a label from 1 to 90
HEAT, HEAT_LEVELS = REGIONS + 91, 64
MISSING = WHITE // 2
BADGES = {name: HEAT + HEAT_LEVELS + n for n, name in enumerate(("pass", "note", "warn", "fail"))}
BADGE_COLOURS = ((46, 160, 67), (88, 140, 220), (230, 160, 30), (225, 55, 55))
HEAT_COLOURS = ((10, 10, 35), (90, 20, 110), (190, 55, 85), (250, 145, 10), (252, 250, 170))


def write_qc_image(path: Path, result: Result) -> None:
    lines = [
        (finding.severity if n == 0 else None, line)
        for finding in result.findings
        for n, line in enumerate(
            textwrap.wrap(
                f"{finding.severity} {finding.code}: {finding.cause}; {finding.remedy}", 165
            )
        )
    ]
    text_top = TOP + (2 * TILE + MARGIN if result.measurement else 0)
    image = Image.new("L", (WIDTH, text_top + LINE * len(lines) + MARGIN))
    simulated = result.provenance.get("source", {}).get("simulated")
    title = f"Quality: {result.status}" + " (simulated scan)" * bool(simulated)
    _write(image, MARGIN, MARGIN, title, result.status)
    if result.measurement:
        _draw_slices(image, result.measurement)
        _draw_matrix(image, result.connectome)
    for n, (badge, line) in enumerate(lines):
        _write(image, MARGIN + (0 if badge else LINE), text_top + n * LINE, line, badge)
    image.putpalette(_palette())
    image.save(path, "PNG", compress_level=1)


def _draw_slices(image: Image.Image, measurement: Measurement) -> None:
    tissue = measurement.tissue
    for n, (axis, share) in enumerate(SLICES):
        index = int(share * tissue.grid.shape[axis])
        fa, labels, mask = (
            volume.take(index, axis)[::-1]
            for volume in (tissue.fa, measurement.regions.labels, tissue.mask)
        )
        extent = np.delete(tissue.grid.spacing * tissue.grid.shape, axis)[::-1]
        width, height = (extent * min(1, TILE / extent.max())).astype(int).clip(1).tolist()
        grey = (mask * (0.1 + np.nan_to_num(fa)) * WHITE).clip(0, WHITE).astype(np.uint8)
        tile = np.array(Image.fromarray(grey).resize((width, height), Image.Resampling.BILINEAR))
        coarse = Image.fromarray(labels.astype(np.uint8))
        drawn = np.asarray(coarse.resize((width, height), Image.Resampling.NEAREST))
        owner = np.maximum(drawn[:-1, :-1], np.maximum(drawn[1:, :-1], drawn[:-1, 1:]))
        edge = (drawn[:-1, :-1] != drawn[1:, :-1]) | (drawn[:-1, :-1] != drawn[:-1, 1:])
        tile[:-1, :-1][edge] = REGIONS + owner[edge]
        left, top = MARGIN + n % COLUMNS * TILE, TOP + n // COLUMNS * TILE
        image.paste(Image.fromarray(tile), (left + (TILE - width) // 2, top + (TILE - height) // 2))
    _write(image, 300, MARGIN, "AAL90 over FA; the head's left is on the left")


def _draw_matrix(image: Image.Image, weights: np.ndarray | None) -> None:
    if weights is None:
        _write(image, MATRIX_LEFT, TOP + TILE, "The matrices are withheld.")
        return
    logs = np.log1p(np.nan_to_num(weights).clip(0))
    levels = HEAT + logs / max(logs.max(), 1e-9) * (HEAT_LEVELS - 1)
    cells = np.where(np.isnan(weights), MISSING, levels).astype(np.uint8)
    image.paste(Image.fromarray(cells.repeat(CELL, 0).repeat(CELL, 1)), (MATRIX_LEFT, TOP))
    scale = np.linspace(HEAT, HEAT + HEAT_LEVELS - 1, 90 * CELL).astype(np.uint8)
    image.paste(Image.fromarray(np.tile(scale, (8, 1))), (MATRIX_LEFT, TOP + 90 * CELL + 6))
    _write(image, MATRIX_LEFT, MARGIN, "connectome.tsv")
    legend = f"0 to {np.expm1(logs.max()):,.0f} mm3, log scale; grey is missing"
    _write(image, MATRIX_LEFT, TOP + 90 * CELL + 18, legend)


def _write(image: Image.Image, left: int, top: int, text: str, badge: str | None = None) -> None:
    draw = ImageDraw.Draw(image)
    if badge:
        draw.rectangle((left, top + 3, left + 11, top + 14), fill=BADGES[badge])
    draw.text((left + (LINE if badge else 0), top), text, fill=WHITE, font=_font())


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(14)


@cache
def _palette() -> bytes:
    greys = np.linspace(0, 255, WHITE + 1)[:, None].repeat(3, axis=1)
    hues = [colorsys.hsv_to_rgb(label * 0.618 % 1, 0.75, 255) for label in range(90)]
    along = np.linspace(0, len(HEAT_COLOURS) - 1, HEAT_LEVELS)
    heat = [np.interp(along, range(len(HEAT_COLOURS)), part) for part in np.transpose(HEAT_COLOURS)]
    return np.vstack([greys, hues, np.transpose(heat), BADGE_COLOURS]).astype(np.uint8).tobytes()
