"""Matching column names regardless of letter case, spacing and underscores."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from keras_risan.inputs.table.cells import normalize_text
from keras_risan.utils.errors import RisanError, format_names, make_unknown_choice_error


def _get_key(name: object) -> str:
    return normalize_text(str(name)).replace(" ", "").replace("_", "")


def match_columns(expected: Iterable[str], names: Iterable[Any]) -> dict[str, Any]:
    """Map each name in `expected` to its match in `names`, or to None, in linear time.

    A name that matches one expected name exactly is never the inexact match of another.
    """
    exact = {str(name): name for name in names}
    matches = {name: exact.get(name) for name in expected}
    unmatched = [name for name in matches if name not in exact]
    candidates = defaultdict(list)
    for text, name in exact.items() if unmatched else ():
        if text not in matches:
            candidates[_get_key(text)].append(name)
    for name in unmatched:
        found = candidates[_get_key(name)]
        if len(found) > 1:
            raise RisanError(f"The columns {format_names(found)} all match {name!r}. Rename one.")
        matches[name] = found[0] if found else None
    return matches


def match_column(name: str, names: Iterable[Any]) -> Any:
    """Return the entry of `names` that matches `name`, or None."""
    return match_columns([str(name)], names)[str(name)]


def find_column(name: str, names: Iterable[Any]) -> Any:
    """Return the entry of `names` that matches `name`, or raise an error that suggests one."""
    names = list(names)
    if (match := match_column(name, names)) is None:
        raise make_unknown_choice_error("column", name, names)
    return match


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a snake_case, camelCase or spaced name."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[^\W_]+|#", spaced.lower())
