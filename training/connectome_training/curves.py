"""Learning curves, as a table and as a picture."""

from html import escape
from pathlib import Path

import numpy as np

from connectome_runtime.io.atomic import write_text

Curve = list[dict[str, float]]  # a row for each epoch: "epoch", "loss", "validation_loss", ...

_LINES = {"loss": "#1f77b4", "validation_loss": "#d95f02"}
_LEFT, _TOP, _WIDTH, _HEIGHT, _PANEL = 70, 30, 540, 150, 220


def write_curves(checkpoint: Path, curves: dict[str, Curve]) -> None:
    """Write NAME.curves.tsv and NAME.curves.svg beside NAME.pt."""
    columns = list(dict.fromkeys(key for curve in curves.values() for row in curve for key in row))
    lines = ["\t".join(["stage", *columns])]
    for stage, curve in curves.items():
        for row in curve:
            lines.append(
                "\t".join([stage, *(f"{row[c]:.6g}" if c in row else "" for c in columns)])
            )
    panels = "".join(
        f'<g transform="translate({_LEFT} {_TOP + index * _PANEL})">{_panel(stage, curve)}</g>'
        for index, (stage, curve) in enumerate(curves.items())
    )
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{len(curves) * _PANEL}"'
        ' font-family="sans-serif" font-size="12">'
        f'<rect width="100%" height="100%" fill="white"/>{panels}</svg>'
    )
    for suffix, text in ((".curves.tsv", "\n".join(lines)), (".curves.svg", picture)):
        write_text(checkpoint.with_suffix(suffix), text + "\n")


def _panel(stage: str, curve: Curve) -> str:
    points = {name: [(r["epoch"], r[name]) for r in curve if name in r] for name in _LINES}
    everything = np.array([point for line in points.values() for point in line]).reshape(-1, 2)
    everything = everything[np.isfinite(everything[:, 1])]
    if not len(everything):
        return f"<text>{escape(stage)}</text>"
    (_, low), (last, high) = everything.min(axis=0), everything.max(axis=0)
    parts = [
        f'<text y="-8" font-weight="bold">{escape(stage)}</text>',
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#999"/>',
        f'<g text-anchor="end"><text x="-5" y="10">{high:.3g}</text>',
        f'<text x="-5" y="{_HEIGHT}">{low:.3g}</text>',
        f'<text x="{_WIDTH}" y="{_HEIGHT + 15}">epoch {last:.0f}</text></g>',
    ]
    for index, (name, colour) in enumerate(_LINES.items()):
        path = " ".join(
            f"{_WIDTH * epoch / (last or 1):.1f},{_HEIGHT * (high - y) / (high - low or 1):.1f}"
            for epoch, y in points[name]
            if np.isfinite(y)
        )
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}"/>')
        parts.append(f'<text x="{390 + 50 * index}" y="-8" fill="{colour}">{name}</text>')
    return "".join(parts)
