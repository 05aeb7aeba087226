"""The shell of every HTML report: one self-contained file in which all text is escaped.

A page is a template in `templates/` that extends `page.html` and fills its `body` block.
"""

import base64
import math
from functools import cache
from importlib.metadata import version
from numbers import Integral, Real
from typing import Any

import jinja2


def render_page(template: str, title: str, **context: Any) -> str:
    """A whole page. Text in `context` stays text unless it is a `markupsafe.Markup`."""
    return _environment().get_template(template).render(title=title, **context)


def png_uri(png: bytes) -> str:
    """A picture in the form that an <img src> holds."""
    return "data:image/png;base64," + base64.b64encode(png).decode("ascii")


def cell(value: object) -> str:
    """A value as a table shows it: three significant digits, and a dash for what is missing."""
    if value is None or (isinstance(value, Real) and math.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{float(value):,.0f}" if 100 <= abs(float(value)) < 1e9 else f"{value:.3g}"
    return str(value)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": cell, "png_uri": png_uri}
    environment.globals["version"] = version("connectome-edge")
    return environment
