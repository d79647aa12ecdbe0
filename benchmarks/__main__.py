"""`python -m benchmarks [AREA ...]` prints a Markdown table of each area's rows, measured on one core."""

import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules

from benchmarks.harness import Row, figure, table_line


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return f"{figure(value * 1e3)} ms" if unit == "s" and value < 1 else f"{figure(value)} {unit}"


def line(row: Row) -> str:
    ratio = "" if row.ratio is None else f"{figure(row.ratio)}x"
    target = f"{row.target:g}x" if ratio and row.target else amount(row.target, row.unit)
    peer = f"{row.peer}: {amount(row.theirs, row.unit)}" if row.peer else ""
    verdict = target + ("" if row.met else " **missed**")
    return table_line(row.work, amount(row.ours, row.unit), peer, ratio, verdict, row.accuracy)


areas = [
    module.name
    for module in iter_modules([str(Path(__file__).parent)])
    if module.name not in ("__main__", "harness", "calls")
]
# This peer declares an old NumPy, so it cannot be an extra. R and GPyTorch are installed where they are used.
if not find_spec("particles"):
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "particles", "joblib"], check=True
    )
for area in sys.argv[1:] or areas:
    print(f"\n### {area.replace('_', ' ').capitalize()}\n")
    print(f"| Work | Calibrant | Peer | Ratio | Target | Accuracy |\n{'|---' * 6}|")
    for row in import_module(f"benchmarks.{area}").run():
        print(line(row), flush=True)
