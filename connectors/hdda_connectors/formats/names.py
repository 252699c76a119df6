"""How options match the names of fields, whatever their letter case and surrounding spaces."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdda_stream.features.arrays import Mask, is_ascii, to_numpy
from hdda_stream.features.cells import FEATURES
from hdda_stream.features.faults import quoted

_PLAIN = re.compile(r"\w[\w.*=-]{0,59}( \([\d,]+\))?")


def folded(name: str) -> str:
    return name.strip().lower()


def all_folded(names: pa.LargeStringArray) -> pa.LargeStringArray:
    if is_ascii(names):
        return pc.ascii_lower(pc.ascii_trim_whitespace(names))
    return pc.utf8_lower(pc.utf8_trim_whitespace(names))


def matching(names: pa.LargeStringArray, patterns: Sequence[str]) -> Mask:
    """The names that a pattern matches, and those nested in one. `*` and `?` are wildcards."""
    if not patterns:
        return np.zeros(len(names), bool)
    choices = "|".join(map(_expression, patterns))
    expression = rf"(?is)^(?:{FEATURES}\.)?\s*(?:{choices})\s*(?:\..*)?$"
    return to_numpy(pc.match_substring_regex(names, expression), bool)


def listed(names: Sequence[str], most: int = 12, total: int = 0) -> str:
    """Names for a message. They may be the first few of a `total`."""
    more = (total or len(names)) - most
    shown = ", ".join(name if _PLAIN.fullmatch(name) else quoted(name) for name in names[:most])
    return shown + (f" and {more:,} more" if more > 0 else "")


def _expression(pattern: str) -> str:
    return re.escape(pattern.strip()).replace(r"\*", ".*").replace(r"\?", ".")
