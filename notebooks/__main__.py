"""`python -m notebooks [NAME ...]` runs the notebooks and stores their output. `--quick` only checks, on less data."""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

quick, names = "--quick" in sys.argv, [name for name in sys.argv[1:] if name != "--quick"]
os.environ["QUICK"] = "1" if quick else ""
for path in sorted(Path(__file__).parent.glob("*.ipynb")):
    if not names or any(name in path.name for name in names):
        print(path.name, flush=True)
        notebook = nbformat.read(path, as_version=4)
        NotebookClient(
            notebook, timeout=900, record_timing=False, resources={"metadata": {"path": path.parent}}
        ).execute()
        for cell in notebook.cells:
            # Warnings name paths on the machine that ran them.
            if "outputs" in cell:
                cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
        if not quick:
            nbformat.write(notebook, path)
