"""The report of a calibration study."""

from pathlib import Path
from typing import Any

from calibrant.inference.storage import versions
from calibrant.io.atomic import write_atomically
from calibrant.io.paths import PathLike
from calibrant.plots.study import plot_exceedance
from calibrant.report.page import write_page
from calibrant.report.provenance import describe_data, verdict
from calibrant.risk.study_design import with_frozen_priors
from calibrant.risk.study_results import FALSE_ALARM, MOST_PLOTTED, Study


def write_study(study: Study, folder: PathLike, source: str = "") -> tuple[Path, dict[str, Any]]:
    """Write study.html and study.json, and every fit's estimates as study.csv."""
    frozen = with_frozen_priors(study.model, study.reference).layout(study.reference)
    figures = {
        **verdict(study.problems),
        "findings": study.findings,
        "model": study.model.describe(),
        "recovery": study.recovery.reset_index(),
        "calibration": study.calibration.reset_index(),
        "methods": study.methods.reset_index(),
        "samplers": study.fits["sampler"].value_counts(),
        "priors": [p.prior.describe(p.name) for p in frozen.free],
        "settings": study.recipe._asdict() | {"ranked_draws": study.recipe.ranked_draws},
        "reference": describe_data(study.reference),
        "source": source,
        "versions": versions(),
    }
    pictures = {}
    if len(study.recovery):
        pictures["recovery"] = study.plot()
        if study.fits["exceedance"].notna().any():
            pictures["exceedance"] = plot_exceedance(study.methods.loc["recovery"], study.recipe.var_level)
    if study.estimates["rank"].notna().any():
        pictures["ranks"] = study.plot_ranks()
    write_atomically(Path(folder, "study.csv"), study.estimates.merge(study.fits).to_csv(index=False))
    # The page words its own warning: a study's problems are its results, and no reason to distrust them.
    context = {"problems": (), "study": study, "false_alarm": FALSE_ALARM, "most_plotted": MOST_PLOTTED}
    return write_page(folder, "study", figures, pictures=pictures, **context), figures
