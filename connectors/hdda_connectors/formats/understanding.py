"""The lines that say how the input was understood, and the warnings that its first rows earn."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdda_connectors.formats.fields import texts_of
from hdda_connectors.formats.names import listed
from hdda_connectors.formats.roles import LIST, NULL_MAP, OBJECT
from hdda_stream.engine.events import Events
from hdda_stream.engine.reading import Reading
from hdda_stream.features.arrays import Mask, joined, take, text_array, to_arrow, to_numpy
from hdda_stream.features.cells import Cells
from hdda_stream.features.faults import quoted
from hdda_stream.features.labels import POSITIVE, UNLABELLED

log = logging.getLogger("hdda_stream.input")

_SAMPLE = 2000
_SHOWN = 10
#: With fewer rows, a pattern may be chance.
_ENOUGH = 20
_LIKE_A_NUMBER = (
    r"^[-+(]?[$€£]?\s*[\d\x{ff10}-\x{ff19}]+([.,]\d+)?([eE][-+]?\d+|\s?[%$€£)]|\s\pL{1,3})?$"
)
_LIKE_JSON = r"""(?s)^(\{\s*["'].*\}|\[\s*["'\d{-].*\])$"""


class Kinds(NamedTuple):
    """Summaries of the fields of each kind, which are blank where there are none."""

    numbers: str = ""
    categories: str = ""
    text: str = ""
    empty: str = ""
    warnings: Sequence[str] = ()


def kinds_of(cells: Cells, used: Mask, split: Mask, forced: Mask) -> Kinds:
    """What each used field holds."""

    def names(chosen: Mask) -> pa.LargeStringArray:
        return cells.names.filter(to_arrow(chosen))

    words = cells.words(used & ~split)
    is_number, is_category = np.zeros((2, len(used)), bool)
    is_number[cells.fields[~np.isnan(cells.values)]] = True
    is_category[cells.fields[words]] = True
    is_number &= used

    words = words[words < cells.indptr[min(len(cells), _SAMPLE)]]
    fields, texts = cells.fields[words], cells.texts_of(words)
    codes = to_numpy(texts.dictionary_encode().indices, np.int64)
    counts = np.bincount(fields, minlength=len(used))
    distinct = np.bincount(np.unique(codes * len(used) + fields) % len(used), minlength=len(used))
    numeric = to_numpy(pc.match_substring_regex(texts, _LIKE_A_NUMBER), bool)
    numeric = ~forced & (4 * np.bincount(fields[numeric], minlength=len(used)) > counts)
    packed = to_numpy(pc.match_substring_regex(texts, _LIKE_JSON), bool)
    packed = ~forced & (2 * np.bincount(fields[packed], minlength=len(used)) > counts)
    suspects = {
        "holds JSON as text, so each whole value is one category."
        " Save it as nested JSON or Parquet, or confirm with --category.": packed,
        "holds both numbers and text, and each text is a category. Give --category or --number.": (
            is_number & is_category
        ),
        "looks like numbers, but is stored as text or holds words, so each value is a category."
        " Give --category to confirm, or --number.": numeric,
        "is a category that differs in every row, so it teaches nothing."
        " Leave it out with --drop, or split it into words with --text.": (
            ~numeric & ~packed & (counts >= _ENOUGH) & (distinct == counts)
        ),
    }
    warnings = [
        f"{listed(names(mask).to_pylist())} {what}" for what, mask in suspects.items() if mask.any()
    ]
    held = np.bincount(cells.fields, minlength=len(used)) > 0
    empty = names(held & used & ~(is_number | is_category | split)).to_pylist()
    empty = [name for name in empty if name != NULL_MAP and not name.endswith((OBJECT, LIST))]
    numbers, categories, text = (_grouped(names(kind)) for kind in (is_number, is_category, split))
    return Kinds(numbers, categories, text, _grouped(text_array(empty)), warnings)


def report(source: str, reading: Reading, found: dict[str, str], kinds: Kinds) -> None:
    if reading.no_entity:
        found.pop("entity", None)
    parts = [f"{role} {quoted(name)}" if name != role else role for role, name in found.items()]
    own = "" if "entity" in found else " Each row is its own entity."
    log.info(f"{source} has {', '.join(parts) or 'only features'}.{own}")
    for title, names in zip(("Numbers", "Categories", "Text", "Empty so far"), kinds, strict=False):
        if names:
            log.info(f"  {title}: {names}")
    for warning in kinds.warnings:
        log.warning(f"{source}: {warning}")


def _grouped(names: pa.LargeStringArray) -> str:
    """Names for one line. Many are counted by the part before their first dot."""
    stems = pc.split_pattern(names, ".", max_splits=1)
    first = to_numpy(stems.offsets, np.int64)
    groups = joined(
        take(stems.values, first[:-1]), take(text_array(["", ".*"]), np.diff(first) - 1)
    )
    counted = groups.value_counts()
    if len(names) <= _SHOWN or len(counted) == len(names):
        return listed(names[:_SHOWN].to_pylist(), _SHOWN, len(names))
    shown = (group.values() for group in counted[:_SHOWN].to_pylist())
    return listed([f"{g} ({n:,})" if n > 1 else g for g, n in shown], _SHOWN, len(counted))


def check_labels(source: str, reading: Reading, column: pa.Array, events: Events) -> None:
    spellings = set(texts_of(column).unique().to_pylist())
    if reading.positive is None and {"0", "-1"} <= spellings:
        log.warning(f"{source} has the labels 0 and -1. Both are read as negative.")
    if reading.positive is not None and events.labels.any() and POSITIVE not in events.labels:
        log.warning(
            f"{source}: no label in the first {len(events):,} rows is {quoted(reading.positive)}."
            f" They are {listed(sorted(spellings - {''}))}."
        )
    if copies := _copies_of_label(events):
        log.warning(
            f"{source}: {listed(copies)} copies the label in the first rows, so the results would"
            " look too good. Leave it out with --drop."
        )


def _copies_of_label(events: Events) -> list[str]:
    """The features whose correlation with the label is 1 or -1."""
    labelled = np.flatnonzero((events.labels != UNLABELLED) & events.observed)[:_SAMPLE]
    y = events.labels[labelled].astype(float)
    if len(y) < _ENOUGH or min((y > 0).sum(), (y < 0).sum()) < 5:
        return []
    rows = events.rows.take(labelled)
    features, columns = np.unique(rows.columns, return_inverse=True)
    y = np.repeat((y - y.mean()) / y.std(), np.diff(rows.indptr))
    with np.errstate(all="ignore"):
        x, xx, xy = (
            np.bincount(columns, rows.values * by) / len(rows) for by in (1, rows.values, y)
        )
        spread = xx - x * x
        copies = features[(spread > 1e-6 * xx) & (np.abs(xy * xy / spread - 1) < 1e-9)]
    return list(map(str, copies if rows.names is None else take(rows.names, copies)))
