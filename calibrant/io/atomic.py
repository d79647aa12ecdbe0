"""Writes that either finish or leave the old file as it was."""

import os
import tempfile
from pathlib import Path

from calibrant.errors import InputError
from calibrant.io.paths import PathLike, real_path


def write_atomically(path: PathLike, content: str | bytes | memoryview) -> Path:
    """Write beside `path`, flush to disk, then rename over it."""
    target = real_path(path)
    if target.is_dir():
        raise InputError(f"Cannot write the file {path}: it is a folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".calibrant-") as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    return target
