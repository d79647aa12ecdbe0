"""One look for every figure. Figures are made without pyplot, so they hold no global state."""

import io
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

POSTERIOR, POINT, DATA, ALERT = "#1f5fa8", "#d9730d", "#6b7280", "#b42318"

STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.prop_cycle": cycler(color=[POSTERIOR, POINT, "#2e8b57", ALERT, "#7e57c2", DATA]),
    "axes.formatter.limits": (-4, 6),
    "date.converter": "concise",
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    # Users' column names are text, even with dollar signs in them.
    "text.parse_math": False,
}


class NotebookFigure(Figure):
    """A figure that Jupyter shows without pyplot having been imported."""

    def _repr_png_(self) -> bytes:
        return to_png(self)


def styled[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Run a plotting function under Calibrant's style."""

    @wraps(draw)
    def draw_styled(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with mpl.rc_context(STYLE):
            return draw(*args, **kwargs)

    return draw_styled


def panels(rows: int = 1, columns: int = 1, height: float = 2.6, **options: Any) -> tuple[Figure, Any]:
    """A page-wide figure and its axes as a flat array; `height` is inches per row."""
    figure = NotebookFigure(figsize=(9.5, height * rows))
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()
