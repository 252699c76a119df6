"""A 64-bit digest of an observation, by which the ledger knows that an entity changed."""

import re
from collections.abc import Sequence
from fnmatch import translate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hdda_stream.compiled import inline, kernel
from hdda_stream.features.rows import Rows
from hdda_stream.features.texts import Texts, mix
from hdda_stream.memory import Array

_NEGATIVE_ZERO = np.uint64(1 << 63)
_IGNORED = np.uint64(0)


def fingerprints(
    entities: pa.LargeStringArray, rows: Rows, volatile: Sequence[str] = ()
) -> NDArray[np.uint64]:
    """A digest of each entity's id and features, whatever the features' order or batch.

    Columns that match a `volatile` glob pattern are left out, with the features made from them.
    """
    digests = Texts.of(entities).hashes()
    rows, keys = (rows.named() if volatile else rows).hashed()
    if volatile:
        keys[matching(rows.names, volatile)] = _IGNORED
    _add_features(rows.indptr, rows.columns, rows.values.view(np.uint64), keys, digests)
    return digests


def matching(names: pa.LargeStringArray, patterns: Sequence[str]) -> list[int]:
    whole = (name for pattern in patterns for name in (pattern, f"{pattern}[.=]*"))
    matches = re.compile("|".join(map(translate, whole)), re.IGNORECASE).match
    return [i for i, name in enumerate(names.to_pylist()) if matches(name)]


@inline
def _digest(key: Any, bits: Any) -> Any:
    return mix(key + mix(bits if bits != _NEGATIVE_ZERO else np.uint64(0)))


@kernel
def _add_features(indptr: Array, columns: Array, bits: Array, keys: Array, digests: Array) -> None:
    for row in range(len(digests)):
        total = digests[row]
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            key = keys[np.uint64(columns[entry])]
            total += _digest(key, bits[entry]) * np.uint64(key != _IGNORED)
        digests[row] = total
