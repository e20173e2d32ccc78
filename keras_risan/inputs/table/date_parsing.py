"""Parsing dates to days since 1970, by the clock as written, whatever the time zone.

Arrow and TensorFlow both match with RE2, so the exported graph uses the same patterns and the same
arithmetic as `parse_dates_as_days`.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_risan.inputs.table.cells import (
    Cells,
    factorize_cells,
    fold_texts,
    mark_unparsed,
    match_pattern,
    to_numpy,
)
from keras_risan.utils.types import Array, Namespace, Tensor

SECONDS_PER_DAY = 86_400
EXCEL_EPOCH_DAYS = -25_569  # 1899-12-30, from which Excel counts.
SERIAL_PATTERN = r"^[1-7]\d{4}(\.\d+)?$"
# The groups are year, month, day, hour, minute, second and "a" or "p".
DATE_PATTERN = (
    r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
    r"(?:(?:t|,? (?:at )?|,)(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,]\d+)?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?(?: ?(?:z|[a-z]{3,5}))?(?: ?[+-]\d\d?(?::?\d\d)?)?)?\.?$"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SHORT_DATE = r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](\d{4}|\d\d)"
# A cheap test that spares most strings the rewrites.
_CANDIDATE_PATTERN = r"\d[-/.]\d\d?[-/.]\d|[A-Za-z]{3}.*[ /,-]\d\d"
_REST = r"($|[ t,.].*)$"


def get_date_rewrites(order: str) -> list[tuple[str, str]]:
    """Return the substitutions that put a folded date in the form of `DATE_PATTERN`."""
    rewrites = [(rf"\b{name}[a-z]*\.?", f"@{index}") for index, name in enumerate(_MONTHS, 1)]
    rewrites += [
        (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
        (r"^(\d\d?)(?:st|nd|rd|th|\.)?[ /-]@(\d\d?)[ ,/-]+(\d{4}|\d\d)" + _REST, r"\3@\2-\1\4"),
        (r"^@(\d\d?) (\d\d?)(?:st|nd|rd|th)?,? (\d{4})" + _REST, r"\3@\1-\2\4"),
        (r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0+)?$", r"\1-\2-\3"),
    ]
    if order != "ymd":
        rewrites.append((_SHORT_DATE + _REST, r"\3@\2-\1\4" if order == "dmy" else r"\3@\1-\2\4"))
    # Two-digit years are 1970 to 2069.
    return [*rewrites, (r"^([0-6]\d)@", r"20\1@"), (r"^(\d\d)@", r"19\1@"), (r"^(\d{4})@", r"\1-")]


def compute_days(xp: Namespace, fields: Sequence[Tensor], is_am: Tensor, is_pm: Tensor) -> Tensor:
    """Return days since 1970 from six float64 fields, and infinity where they are no valid date."""
    year, month, day, hour, minute, second = fields

    def count_days(year: Tensor, month: Tensor) -> Tensor:
        # Counting years from March puts the leap day last.
        year, month = year + (month - 3) // 12, (month + 9) % 12
        return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719468

    start = count_days(year, month)
    is_valid = (year >= 1) & (month >= 1) & (month <= 12)
    is_valid &= (day >= 1) & (day <= count_days(year, month + 1) - start)
    is_valid &= (hour < 24) & (minute < 60) & (second < 60) & ~(is_am & (hour > 12))
    hour = xp.where(is_am | is_pm, hour % 12, hour)
    hour = xp.where(is_pm, hour + 12, hour)
    seconds = (start + day - 1) * SECONDS_PER_DAY + 3600 * hour + 60 * minute + second
    return xp.where(is_valid, seconds / SECONDS_PER_DAY, np.float64(np.inf))


def _rewrite_dates(texts: pa.Array, order: str) -> pa.Array:
    is_irregular = ~match_pattern(texts, DATE_PATTERN)
    if not is_irregular.any():
        return texts
    rewritten = texts.filter(is_irregular)
    for pattern, rewrite in get_date_rewrites(order):
        rewritten = pc.replace_substring_regex(rewritten, pattern, rewrite)
    return pc.replace_with_mask(texts, is_irregular, rewritten)


def parse_dates_as_days(cells: Cells, order: str, missing_words: Collection[str] = ()) -> Array:
    """Parse dates and Excel serial numbers. `order` is "ymd", "dmy" or "mdy".

    A missing cell becomes NaN, and an unparsable cell becomes infinity.
    """
    if isinstance(cells, pd.Series) and pd.api.types.is_datetime64_any_dtype(cells):
        times = cells.dt.tz_localize(None).to_numpy("datetime64[s]")
        return np.where(np.isnat(times), np.nan, times.astype("int64") / SECONDS_PER_DAY)
    codes, originals = factorize_cells(cells)
    texts = fold_texts(originals)
    days = np.full(len(texts), np.inf)
    is_serial = match_pattern(texts, SERIAL_PATTERN)
    days[is_serial] = to_numpy(texts.filter(is_serial).cast(pa.float64())) + EXCEL_EPOCH_DAYS
    matches = pc.extract_regex(_rewrite_dates(texts, order), DATE_PATTERN)
    *digits, half = matches.drop_null().flatten()
    fields = [to_numpy(pc.utf8_lpad(field, 1, "0").cast(pa.float64())) for field in digits]
    is_am, is_pm = (to_numpy(pc.equal(half, letter)) for letter in "ap")
    days[to_numpy(matches.is_valid())] = compute_days(np, fields, is_am, is_pm)
    return np.asarray(mark_unparsed(days, originals, frozenset(missing_words))[codes])


def find_dates(texts: pa.Array) -> Array:
    """Return the mask of the strings that have the form of a date, plain numbers aside."""
    is_candidate = match_pattern(texts, _CANDIDATE_PATTERN)
    if not is_candidate.any():
        return is_candidate
    return is_candidate & match_pattern(_rewrite_dates(fold_texts(texts), "dmy"), DATE_PATTERN)


def is_date_text(text: str) -> bool:
    """Return whether one string has the form of a date."""
    return bool(
        re.search(_CANDIDATE_PATTERN, text[:60])
        and find_dates(pa.array([text], pa.large_string()))[0]
    )


def count_date_orders(cells: Cells) -> dict[str, int]:
    """Count the dates that must be "dmy", that must be "mdy", and that could be "either"."""
    codes, texts = factorize_cells(cells)
    pattern = _SHORT_DATE.replace(r"(\d{4}", r"(?:\d{4}")
    matches = pc.extract_regex(fold_texts(texts), pattern)
    counts = np.bincount(codes, minlength=len(texts))[to_numpy(matches.is_valid())]
    first, second = (to_numpy(f.cast(pa.int32())) for f in matches.drop_null().flatten())
    masks = {
        "dmy": (first > 12) & (second <= 12),
        "mdy": (first <= 12) & (second > 12),
        "either": (first <= 12) & (second <= 12),
    }
    return {order: int(counts[mask].sum()) for order, mask in masks.items()}
