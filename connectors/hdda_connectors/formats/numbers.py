"""Numbers that are stored as text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdda_connectors.formats.scanning import read_number
from hdda_stream.compiled import kernel
from hdda_stream.features.arrays import Mask, take, text_array, to_numpy
from hdda_stream.features.texts import Texts
from hdda_stream.memory import Array

#: How exports spell a missing value, in any column but the entity's.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", r"\N")

_WORDS = {
    **{word.lower(): np.nan for word in (*MISSING, "none", "-nan", "?", "-")},
    **{sign + word: np.inf for sign in ("", "+", "-") for word in ("inf", "infinity")},
    "true": 1.0,
    "false": 0.0,
}


def plain_numbers(texts: pa.LargeStringArray, decimal: str = ".") -> Array:
    """Each text as a correctly rounded number, or NaN if it is anything but digits of one."""
    values = np.empty(len(texts))
    _read_all(Texts.of(texts), ord(decimal), values)
    hard = np.flatnonzero(np.isinf(values))
    values[hard] = round_exactly(take(texts, hard), decimal)
    return values


def round_exactly(texts: pa.LargeStringArray, decimal: str = ".") -> Array:
    if decimal != ".":
        texts = pc.replace_substring(texts, decimal, ".")
    return to_numpy(texts, np.float64)


def read_numbers(
    texts: pa.LargeStringArray, decimal: str = ".", thousands: str | None = None
) -> tuple[Array, Mask]:
    """Each text's value, and whether it is unreadable. Booleans and missing values are readable."""
    texts = pc.ascii_trim_whitespace(texts)
    values = plain_numbers(texts, decimal)
    rest = np.flatnonzero(np.isnan(values))
    if thousands and len(rest):
        values[rest] = plain_numbers(_ungrouped(take(texts, rest), decimal, thousands), decimal)
        rest = np.flatnonzero(np.isnan(values))
    words = pc.index_in(pc.ascii_lower(take(texts, rest)), text_array(_WORDS))
    values[rest] = np.array([*_WORDS.values(), np.nan])[to_numpy(words, np.int64, -1)]
    unreadable = np.zeros(len(texts), bool)
    unreadable[rest] = to_numpy(words.is_null(), bool)
    return values, unreadable


def is_missing(texts: pa.LargeStringArray) -> Mask:
    return to_numpy(pc.is_in(texts, text_array(MISSING)), bool)


def _ungrouped(texts: pa.LargeStringArray, decimal: str, thousands: str) -> pa.LargeStringArray:
    """Without their marks, the texts whose digits are in groups of three. The rest are empty."""
    mark = r"\pZ" if thousands.isspace() else rf"\Q{thousands}\E"
    grouped = pc.match_substring_regex(texts, rf"^[-+]?\d{{1,3}}({mark}\d{{3}})+([{decimal}]\d*)?$")
    return pc.if_else(grouped, pc.replace_substring_regex(texts, mark, ""), text_array([""])[0])


@kernel
def _read_all(texts: Texts, point: int, values: Array) -> None:
    for i in range(len(values)):
        stop = texts.offsets[i + 1]
        end, value = read_number(texts.data, texts.offsets[i], stop, point)
        values[i] = value if end == stop else np.nan
