"""The exceptions for invalid input, and the formatting of their messages."""

import difflib
from collections.abc import Iterable


class RisanError(ValueError):
    """Invalid input. The message is one line that names the cause and the remedy."""


class GuaranteeError(RisanError):
    """The data refutes a requested guarantee or its assumptions, so nothing is published."""


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Return the first `max_count` names, quoted, and the count of the rest."""
    quoted = [repr(str(name)[:60]) for name in names]
    suffix = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def format_option(name: str, value: object) -> str:
    """Return a keyword argument in backticks, which the command line rewrites as a flag."""
    return f"`{name}={value!r}`"


def make_parameter_error(name: str, constraint: str, value: object) -> RisanError:
    """Return the error for a parameter whose value violates `constraint`."""
    return RisanError(f"`{name}` must be {constraint}. Received: {value!r}.")


def make_unknown_choice_error(what: str, name: object, choices: Iterable[object]) -> RisanError:
    """Return the error for a `name` that is not among `choices`, suggesting the closest match."""
    names = [str(choice) for choice in choices]
    matches = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {matches[0]!r}?" if matches else f"Choose from {format_names(names, 15)}."
    return RisanError(f"Unknown {what} {str(name)!r}. {hint}")
