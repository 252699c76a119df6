"""An event's entity, label and weight, from a column of any type."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hdda_connectors.formats.numbers import MISSING, read_numbers
from hdda_stream.features import limits
from hdda_stream.features.arrays import byte_lengths, text_scalar, to_numpy
from hdda_stream.features.faults import Faults, quoted
from hdda_stream.features.from_arrow import as_text
from hdda_stream.features.labels import NEGATIVE, POSITIVE, UNLABELLED
from hdda_stream.memory import Array

_ABSENT = {word.lower() for word in MISSING}
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_LABELS: dict[float | str, int] = {1.0: POSITIVE, 0.0: NEGATIVE, -1.0: NEGATIVE}


def texts_of(column: pa.Array) -> pa.LargeStringArray:
    """A column as text, empty where it is null."""
    texts = as_text(column)
    return pc.coalesce(texts, text_scalar("")) if texts.null_count else texts


def read_distinct(texts: pa.LargeStringArray, read: Callable[[str], int], faults: Faults) -> Array:
    """`read` of each text, called once for each distinct one. Its ValueError is the row's fault."""
    encoded = texts.dictionary_encode()
    codes = to_numpy(encoded.indices, np.int64)
    results, reasons = np.zeros(len(encoded.dictionary), np.int64), {}
    for code, text in enumerate(encoded.dictionary.to_pylist()):
        try:
            results[code] = read(text.strip())
        except ValueError as error:
            reasons[code] = str(error)
    if reasons:
        for row in np.flatnonzero(np.isin(codes, list(reasons))):
            faults.add(row, reasons[codes[row]])
    return results.take(codes)


def read_entities(column: pa.Array, name: str, faults: Faults) -> pa.LargeStringArray:
    entities = texts_of(column)
    if pa.types.is_decimal(column.type):
        entities = pc.replace_substring_regex(entities, r"\.0+$", "")
    lengths = byte_lengths(entities)
    for row in np.flatnonzero(lengths == 0):
        faults.add(row, f"the entity field {quoted(name)} is empty or absent.")
    for row in np.flatnonzero(lengths > limits.MAX_ENTITY_BYTES):
        faults.add(row, f"the entity is over the limit of {limits.MAX_ENTITY_BYTES:,} bytes.")
    return entities


def read_labels(
    column: pa.Array, positive: str | None, decimal: str, faults: Faults
) -> NDArray[np.int8]:
    def read(text: str) -> int:
        meaning = _meaning(text, decimal)
        if positive is not None and meaning == _meaning(positive, decimal):
            return POSITIVE
        # Among named classes, "none" may be the negative one.
        if meaning in _ABSENT or (meaning == "none" and positive is None):
            return UNLABELLED
        if positive is not None:
            return NEGATIVE
        if meaning not in _LABELS:
            raise ValueError(
                f"label {quoted(text)} is neither positive nor negative."
                " Name the positive value with --positive."
            )
        return _LABELS[meaning]

    return read_distinct(texts_of(column), read, faults).astype(np.int8)


def _meaning(label: str, decimal: str) -> float | str:
    """One value for all spellings of a label: `1`, `+1.0`, `True` and `yes` are the same."""
    folded = label.strip().casefold()
    try:
        return (
            folded if folded in _ABSENT else float(_WORDS.get(folded, folded.replace(decimal, ".")))
        )
    except ValueError:
        return folded


def read_weights(column: pa.Array, decimal: str, faults: Faults) -> NDArray[np.float64]:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        weights = to_numpy(column, np.float64, np.nan)
        bad = np.isnan(weights) & to_numpy(column.is_valid(), bool)
    else:
        texts = texts_of(column)
        weights, bad = read_numbers(texts, decimal)
        bad |= to_numpy(pc.equal(pc.ascii_lower(texts), text_scalar("nan")), bool)
    for row in np.flatnonzero(bad | (weights < 0) | np.isinf(weights)):
        faults.add(row, bad_weight(column[row]))
    return weights


def bad_weight(value: object) -> str:
    return (
        f"weight {quoted(value)} is not a finite number of zero or more."
        ' If the column is a feature, give --weight "".'
    )
