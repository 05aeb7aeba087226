"""GraphTreeGen's residual maps: the truth, the result and their difference."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from markupsafe import escape

from connectome_runtime.report import figures

_WIDTH, _HEIGHT = 590, 560  # of a panel with its caption


def residual_maps(results: np.ndarray, truths: np.ndarray, names: Sequence[str]) -> str:
    """An SVG file with a row for the graph of median error, and one for the worst."""
    pairs = truths[0].size - len(truths[0])
    errors = np.array([np.abs(a - b).sum() / pairs for a, b in zip(results, truths, strict=True)])
    order = np.argsort(errors)
    shown = {int(order[-1]): "Worst", int(order[(len(order) - 1) // 2]): "Median"}
    panels = []
    for row, (index, role) in enumerate(reversed(shown.items())):
        true, result = truths[index], results[index]
        top = float(max(np.abs(true).max(), np.abs(result).max()))
        log = bool(top > 20 * np.abs(true).mean())  # heavy tails would leave a linear scale blank
        pictures = {
            f"{role} case, truth: {PurePath(names[index]).name[-40:]}": figures.matrix(
                true, log=log, top=top
            ),
            "Result": figures.matrix(result, log=log, top=top),
            f"Residual, MAE {errors[index]:.3g}": figures.matrix(np.abs(result - true), log=log),
        }
        panels += [
            f'<g transform="translate({column * _WIDTH} {row * _HEIGHT + 35})">'
            f'<text x="34" font-size="17">{escape(caption)}</text>'
            + str(picture).replace("<svg ", '<svg height="495" ', 1)
            + "</g>"
            for column, (caption, picture) in enumerate(pictures.items())
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" font-family="sans-serif"'
        f' viewBox="0 0 {3 * _WIDTH} {len(shown) * _HEIGHT}">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(panels)}</svg>\n'
    )
