"""The files that `risan explain` writes. An existing file is never replaced."""

import os
import re
from itertools import chain, count
from pathlib import Path

_SUFFIXES = ("png", "npz", "csv")
_MAX_STEM_BYTES = 160


def find_unused_stem(directory: Path, name: str) -> str:
    """Return `name` as a portable file stem, numbered if `directory` already has that stem."""
    safe_name = re.sub(r"[\x00-\x1f<>:\"/\\|?*]", "_", name).lstrip(".")
    stem = safe_name.encode(errors="replace")[:_MAX_STEM_BYTES].decode(errors="ignore")
    stem = stem.replace("?", "_") or "image"
    return next(
        candidate
        for candidate in chain([stem], (f"{stem}-{number}" for number in count(2)))
        if not any(os.path.lexists(directory / f"{candidate}.{suffix}") for suffix in _SUFFIXES)
    )
