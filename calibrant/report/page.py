"""Rendering a template to one self-contained page, and writing it beside its JSON."""

import base64
import math
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from calibrant.io.atomic import write_atomically
from calibrant.io.json_text import to_json
from calibrant.io.paths import PathLike
from calibrant.plots.style import to_png


def number(value: Any, digits: int = 4) -> str:
    """A table cell: floats to a few significant digits, and a dash for what is not there."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:z.{digits}g}"
    return str(value)


def _data_uri(figure: Figure) -> str:
    return f"data:image/png;base64,{base64.b64encode(to_png(figure)).decode()}"


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("calibrant.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"number": number, "data_uri": _data_uri}
    return environment


def write_page(folder: PathLike, name: str, figures: dict[str, Any], **context: Any) -> Path:
    """Write `name`.html from the template of that name, and `figures` as `name`.json.

    The template sees `figures`' entries and `context`. Every value in it is escaped.
    """
    page = _environment().get_template(f"{name}.html").render(figures | context)
    write_atomically(Path(folder, f"{name}.json"), to_json(figures))
    return write_atomically(Path(folder, f"{name}.html"), page)
