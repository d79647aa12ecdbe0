"""Finished results on disk. An asset's report.json is written last, and vouches for the page beside it."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibrant.io.atomic import write_atomically
from calibrant.io.json_text import to_json
from calibrant.report.batch.job import Job, Result
from calibrant.risk.portfolio import PORTFOLIO

WINDOWS_DEVICES = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")


def folder_of(name: str) -> str:
    """An asset's own folder on any file system: a plain ticker, or else its safe letters and a hash."""
    if name == PORTFOLIO:
        return "portfolio"
    if re.fullmatch(r"[A-Z0-9][A-Z0-9_.-]{0,39}(?<!\.)", name) and not WINDOWS_DEVICES.fullmatch(name):
        return f"assets/{name}"
    letters = "-".join(re.findall(r"[A-Za-z0-9]+", name))[:40] or "asset"
    return f"assets/{letters}+{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:10]}"


@dataclass(frozen=True)
class Store:
    root: Path

    def finished(self, name: str, job: Job) -> dict[str, Any] | None:
        """The figures that an earlier run wrote for this very job, if its files are whole."""
        folder = self.root / folder_of(name)
        try:
            figures = json.loads((folder / "report.json").read_bytes())
            page = (folder / "report.html").read_bytes() if figures["batch"]["page_sha256"] else None
        except (OSError, ValueError, KeyError, TypeError):
            return None
        whole = figures["batch"] == _seal(job.key, page) and (page is not None or not job.recipe.pages)
        return figures if whole else None

    def save(self, name: str, key: str, result: Result) -> dict[str, Any]:
        folder = self.root / folder_of(name)
        figures = result.figures | {"batch": _seal(key, result.page)}
        if result.page is None:
            (folder / "report.html").unlink(missing_ok=True)
        else:
            write_atomically(folder / "report.html", result.page)
        write_atomically(folder / "report.json", to_json(figures))
        return figures


def _seal(key: str, page: bytes | None) -> dict[str, str | None]:
    return {"key": key, "page_sha256": None if page is None else hashlib.sha256(page).hexdigest()}
