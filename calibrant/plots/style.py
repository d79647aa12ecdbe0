"""One look for every figure. Figures are made without pyplot, so they hold no global state."""

import io
import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.rcsetup import cycler

POSTERIOR, POINT, DATA, ALERT = "#1f5fa8", "#d9730d", "#6b7280", "#b42318"
WIDTH = 9.5
"""Of every figure, in inches."""

_EAST_ASIAN_FONTS = {
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Noto Sans CJK TC", "WenQuanYi Micro Hei"),  # Linux
    *("Hiragino Sans", "Hiragino Sans GB", "Arial Unicode MS"),  # macOS
    *("Microsoft YaHei", "Microsoft JhengHei", "Yu Gothic", "Malgun Gothic"),  # Windows
}

STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.prop_cycle": cycler(color=[POSTERIOR, POINT, "#2e8b57", ALERT, "#7e57c2", DATA]),
    "axes.formatter.limits": (-4, 6),
    "date.converter": "concise",
    "figure.constrained_layout.use": True,
    # Matplotlib takes each glyph from the first font that has it, and complains of any that is absent.
    "font.family": ["DejaVu Sans", *sorted(_EAST_ASIAN_FONTS.intersection(get_font_names()))],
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


def page_wide(height: float) -> Figure:
    return NotebookFigure(figsize=(WIDTH, height))


def panels(rows: int = 1, columns: int = 1, height: float = 2.6, **options: Any) -> tuple[Figure, Any]:
    """A page-wide figure and its axes as a flat array; `height` is inches per row."""
    figure = page_wide(height * rows)
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def wrapped(count: int, most_columns: int, height: float = 2.6, **options: Any) -> tuple[Figure, Any]:
    """`count` panels in the fewest rows, filled as evenly as may be."""
    rows = math.ceil(count / most_columns)
    figure, axes = panels(rows, math.ceil(count / rows), height, **options)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def draw_band(axis: Any, x: Any, lower: Any, upper: Any, color: str = POSTERIOR) -> None:
    axis.fill_between(x, lower, upper, color=color, alpha=0.22, linewidth=0)


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()
