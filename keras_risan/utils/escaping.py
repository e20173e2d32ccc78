"""Escaping of user text for terminals and spreadsheets."""

import re

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SIGNED_NUMBER = re.compile(r"[+-](\d[\d.,]*|\.\d+)([eE][+-]?\d+)?%?|[+-]+")
FORMULA_PREFIXES = ("=", "+", "-", "@")


def escape_control_characters(text: object) -> str:
    """Return `text` with control and bidirectional characters as escape sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(text))


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    stripped = text.strip()
    is_formula = stripped.startswith(FORMULA_PREFIXES) and not _SIGNED_NUMBER.fullmatch(stripped)
    return "'" + text if is_formula else text
