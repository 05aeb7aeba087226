"""The reports' figures, as inline SVG. Without a plotting library each takes milliseconds."""

import base64
import io
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
from markupsafe import Markup, escape
from PIL import Image

INCREASE, DECREASE, NEUTRAL = "#c0392b", "#1f6fb2", "#5b3a8c"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")

_SEQUENTIAL = [(255, 255, 255), (253, 219, 130), (240, 134, 60), (178, 43, 86), (48, 14, 84)]
_DIVERGING = [(20, 70, 140), (120, 175, 215), (255, 255, 255), (240, 150, 115), (150, 20, 35)]
_MISSING = (175, 180, 186)
_LEFT = re.compile(r"(^|[\W_])(l|lh|left)([\W_]|$)", re.IGNORECASE)
_RIGHT = re.compile(r"(^|[\W_])(r|rh|right)([\W_]|$)", re.IGNORECASE)
_MAX_LABELS = 130


def matrix(
    values: np.ndarray, *, log: bool = True, unit: str = "", top: float | None = None
) -> Markup:
    """A matrix with its colour bar. NaN is grey; with negative values the scale is linear.

    `top` fixes the end of the scale, so that several pictures can share it.
    """
    known = values[np.isfinite(values)]
    top = top or float(np.abs(known).max(initial=0)) or 1.0
    if (known < 0).any():
        colours, shares, ticks = _DIVERGING, (values / top + 1) / 2, (-top, 0.0, top)
    elif log:
        colours, ticks = _SEQUENTIAL, (0.0, top * (math.sqrt(1001) - 1) / 1000, top)
        shares = np.log1p(1000 * values / top) / math.log1p(1000)
    else:
        colours, shares, ticks = _SEQUENTIAL, values / top, (0.0, top / 2, top)
    count = len(values)
    parts = [
        _image(shares, colours, 'x="34" y="22" width="450" height="450"'),
        _image(np.linspace(1, 0, 128)[:, None], colours, 'x="496" y="22" width="14" height="450"'),
        _text(496, 14, unit),
        *(_text(515, 476 - 225 * i, _short(tick)) for i, tick in enumerate(ticks)),
    ]
    for region in sorted({1, *(round(count * share / 3) or 1 for share in (1, 2, 3))}):
        place = 450 * (region - 0.5) / count
        parts.append(_text(30, 26 + place, region, 'text-anchor="end"'))
        parts.append(_text(34 + place, 487, region, 'text-anchor="middle"'))
    return _svg("0 0 580 495", parts)


def chord(
    weights: np.ndarray, names: Sequence[str], *, colour: str = NEUTRAL, limit: int = 300
) -> Markup:
    """The `limit` edges of largest magnitude, with each hemisphere on its own side."""
    angles = _angles(names)
    x, y = 210 * np.sin(angles), -210 * np.cos(angles)
    first, second = np.triu_indices(len(names), 1)
    sizes = np.nan_to_num(np.abs(weights[first, second]))
    drawn = np.argsort(sizes, kind="stable")[::-1][: min(limit, np.count_nonzero(sizes))][::-1]
    parts = ['<circle r="213" fill="none" stroke="#d8dde3" stroke-width="5"/>']
    parts.append(f'<g fill="none" stroke="{colour}">')
    for edge in drawn:
        i, j, share = first[edge], second[edge], math.sqrt(sizes[edge] / sizes[drawn[-1]])
        # Neighbours are joined near the rim and distant regions through the centre.
        bend = 0.38 * (1 - math.hypot(x[i] - x[j], y[i] - y[j]) / 420) ** 2
        parts.append(
            f'<path d="M{x[i]:.1f} {y[i]:.1f}Q{bend * (x[i] + x[j]):.1f} {bend * (y[i] + y[j]):.1f}'
            f' {x[j]:.1f} {y[j]:.1f}" stroke-width="{0.7 + 2 * share**2:.1f}"'
            f' opacity="{0.3 + 0.5 * share:.2f}"><title>{escape(names[i])} \N{EN DASH}'
            f" {escape(names[j])}: {_short(weights[i, j])}</title></path>"
        )
    parts.append("</g>")
    ends = np.concatenate([first[drawn], second[drawn]])
    load = np.bincount(ends, np.tile(sizes[drawn], 2), minlength=len(names))
    parts.extend(_region_label(names[i], angles[i], load[i] > 0) for i in _labelled(angles, load))
    return _svg("-350 -350 700 700", parts)


def scatter(points: np.ndarray, groups: Sequence[str], labels: Sequence[str]) -> Markup:
    """Points without axes, as t-SNE gives them, coloured by group and named under the pointer."""
    placed = 250 + 470 * (points - (points.min(0) + points.max(0)) / 2) / (np.ptp(points) or 1)
    colours = {group: PALETTE[i % len(PALETTE)] for i, group in enumerate(sorted(set(groups)))}
    radius = 5 if len(points) < 300 else 3
    parts = ['<rect x="0.5" y="0.5" width="499" height="499" fill="none" stroke="#d8dde3"/>']
    for (x, y), group, label in zip(placed, groups, labels, strict=True):
        parts.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{colours[group]}" opacity=".75">'
            f"<title>{escape(label)}</title></circle>"
        )
    if 1 < len(colours) <= len(PALETTE):
        for i, (group, colour) in enumerate(colours.items()):
            parts.append(f'<circle cx="516" cy="{14 + 20 * i}" r="5" fill="{colour}"/>')
            parts.append(_text(526, 18 + 20 * i, _clipped(group, 14)))
    return _svg("0 0 620 500", parts)


def _angles(names: Sequence[str]) -> np.ndarray:
    """Each region's angle, clockwise from the top. The hemispheres mirror each other."""
    left = [i for i, name in enumerate(names) if _LEFT.search(name) and not _RIGHT.search(name)]
    right = [i for i, name in enumerate(names) if _RIGHT.search(name) and not _LEFT.search(name)]
    order = right + sorted(set(range(len(names))) - {*left, *right}) + left[::-1]
    return 2 * np.pi * (np.argsort(order) + 0.5) / len(names)


def _labelled(angles: np.ndarray, load: np.ndarray) -> list[int]:
    """The regions whose names fit round the circle, the most connected first."""
    free = np.ones(len(angles), bool)
    chosen = []
    for region in np.argsort(-load, kind="stable"):
        if free[region]:
            chosen.append(int(region))
            free &= np.cos(angles - angles[region]) < np.cos(2 * np.pi / _MAX_LABELS)
    return chosen


def _region_label(name: str, angle: float, connected: bool) -> str:
    degrees = math.degrees(angle) - 90
    x, turn, anchor = (220, degrees, "start") if degrees < 90 else (-220, degrees - 180, "end")
    style = f'transform="rotate({turn:.1f})" text-anchor="{anchor}" font-size="10"'
    return _text(x, 3.5, _clipped(name, 24), style + ("" if connected else ' fill="#a3abb4"'))


def _image(shares: np.ndarray, colours: Sequence[Sequence[int]], box: str) -> str:
    stops = np.linspace(0, 1, len(colours))
    channels = [np.interp(shares, stops, channel) for channel in zip(*colours, strict=True)]
    pixels = np.where(np.isfinite(shares)[..., None], np.stack(channels, -1), _MISSING)
    png = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(png, "PNG", compress_level=3)
    return (
        f'<image {box} preserveAspectRatio="none" style="image-rendering:pixelated"'
        f' href="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"/>'
        f'<rect {box} fill="none" stroke="#8b949e" stroke-width=".6"/>'
    )


def _text(x: float, y: float, text: object, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(str(text))}</text>'


def _svg(box: str, parts: Iterable[str]) -> Markup:
    opening = f'<svg viewBox="{box}" width="{box.split()[2]}" role="img" font-size="12"'
    return Markup(f'{opening} fill="#1d232a">{"".join(parts)}</svg>')


def _short(number: float) -> str:
    return f"{number:,.0f}" if 100 <= abs(number) < 1e7 else f"{number:.2g}"


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "\N{HORIZONTAL ELLIPSIS}"
