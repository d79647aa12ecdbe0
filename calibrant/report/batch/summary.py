"""The one table of a batch: a row per asset, whether it was fitted or not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from calibrant.io.atomic import write_atomically
from calibrant.report.batch.job import Recipe
from calibrant.report.batch.store import folder_of
from calibrant.risk.measures import Measure

OK, FAILED_CHECKS, NOT_FITTED = "ok", "failed checks", "not fitted"
FIGURES = ("plug_in", "plug_in_error", "predictive", "predictive_error", "draws_90", "distinguishable")

type Row = dict[str, Any]


def prefix(measure: Measure) -> str:
    """As var_99_1d, or es_97.5_10d."""
    return f"{measure.kind.lower()}_{100 * measure.level:g}_{measure.horizon}d"


def fitted_row(name: str, figures: Mapping[str, Any], measures: Sequence[Measure]) -> Row:
    data, parameters = figures["data"], figures["parameters"]
    row = {"asset": name, "status": OK if figures["ok"] else FAILED_CHECKS}
    row |= {field: data[field] for field in ("observations", "first", "last")}
    for measure in measures:
        row |= {f"{prefix(measure)}_{field}": figures["risk"][str(measure)][field] for field in FIGURES}
    for label, estimates in parameters.items():
        row |= {f"{label}_{field}": estimates[field] for field in ("mle", "posterior_mean")}
    sampled = [estimates for estimates in parameters.values() if estimates["r_hat"] is not None]
    return row | {
        "largest_r_hat": max((estimates["r_hat"] for estimates in sampled), default=None),
        "smallest_ess": min((estimates["ess_bulk"] for estimates in sampled), default=None),
        "problems": " ".join(figures["problems"]),
        "notes": " ".join(figures["notes"]),
        "report": f"{folder_of(name)}/report.{'html' if figures['batch']['page_sha256'] else 'json'}",
    }


def unfitted_row(name: str, reason: str) -> Row:
    return {"asset": name, "status": NOT_FITTED, "problems": reason, "notes": "", "report": ""}


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """`table` has a row per asset, the portfolio first. `reused` counts the results of an earlier run."""

    table: pd.DataFrame
    recipe: Recipe
    source: str
    weights: Mapping[str, float]
    reused: int
    notes: tuple[str, ...]

    @staticmethod
    def tabulate(rows: Sequence[Row]) -> pd.DataFrame:
        table = pd.DataFrame(rows, columns=[*max(rows, key=lambda row: len(row))]).set_index("asset")
        return table.astype({"observations": "Int64"} if "observations" in table else {})

    @property
    def counts(self) -> dict[str, int]:
        return {
            status: int((self.table["status"] == status).sum()) for status in (OK, FAILED_CHECKS, NOT_FITTED)
        }

    @property
    def overview(self) -> pd.DataFrame:
        """Each asset's status and its posterior predictive losses."""
        shown = {"status": "status"} | {f"{prefix(m)}_predictive": str(m) for m in self.recipe.measures}
        return self.table.reindex(columns=list(shown)).rename(columns=shown).rename_axis(None)

    @property
    def headline(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)
        return f"{len(self.table):,} series: {counts}; {self.reused:,} kept from an earlier run."

    def __repr__(self) -> str:
        return f"{self.headline}\n{self.overview.to_string(float_format='{:.4g}'.format, max_rows=60)}"

    def _repr_html_(self) -> str:
        table = self.overview.to_html(float_format="{:.4g}".format, max_rows=60, border=0)
        return f"<p>{self.headline}</p>{table}"

    @property
    def figures(self) -> dict[str, Any]:
        recipe = self.recipe
        return {
            "ok": self.counts[OK] == len(self.table),
            "source": self.source,
            "model": recipe.model.describe(),
            "unit": "log return, as a decimal" if recipe.model.observes == "returns" else "each series' own",
            "sampling": {"chains": recipe.chains, "draws": recipe.draws, "seed": recipe.seed},
            "counts": self.counts | {"reused": self.reused},
            "weights": self.weights,
            "notes": self.notes,
            "assets": self.table.astype(object).where(self.table.notna(), None),
        }

    def write(self, folder: Path) -> Path:
        """Write batch.csv, batch.json and batch.html, and return the last."""
        from calibrant.report.page import write_page

        write_atomically(folder / "batch.csv", _as_csv(self.table))
        return write_page(
            folder,
            "batch",
            self.figures,
            problems=(),
            percent=self.recipe.model.observes == "returns",
            measures={prefix(measure): str(measure) for measure in self.recipe.measures},
        )


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _as_csv(table: pd.DataFrame) -> str:
    texts = {name: table[name].map(_inert) for name in ("problems", "notes")}
    return table.assign(**texts).rename(index=_inert).to_csv(lineterminator="\n")
