"""Where the events are in JSON that is not one object a line."""

# ruff: noqa: SIM109 (numba compiles `in` to a loop)

import numpy as np

from hdda_connectors.formats.json_tokens import (
    BACKSLASH,
    CLOSE_LIST,
    CLOSE_OBJECT,
    COMMA,
    OPEN_LIST,
    OPEN_OBJECT,
)
from hdda_connectors.formats.scanning import END, QUOTE, peek, skip_spaces, token_end
from hdda_connectors.formats.text import Spans
from hdda_stream.compiled import kernel
from hdda_stream.features.texts import Bytes
from hdda_stream.memory import Array


def top_level_values(data: Bytes, final: bool) -> Spans:
    """The elements of a JSON array, or objects that each take many lines."""
    starts, stops = np.empty((2, len(data) // 2 + 1), np.int64)
    count = _find_values(data, final, starts, stops)
    return Spans(starts[:count], stops[:count], int(stops[count - 1]) if count else 0)


@kernel
def _find_values(data: Bytes, final: bool, starts: Array, stops: Array) -> int:
    count, at, stop = 0, 0, len(data)
    while True:
        at = skip_spaces(data, at, stop)
        byte = peek(data, at, stop)
        if byte == END:
            return count
        if byte == COMMA or byte == OPEN_LIST or byte == CLOSE_LIST:
            at += 1
            continue
        start, depth, quoted = at, 0, False
        if byte != OPEN_OBJECT:
            at = token_end(data, at, stop, COMMA, CLOSE_LIST)
        while at < stop and (depth or at == start):
            byte, at = peek(data, at, stop), at + 1
            if quoted and byte == BACKSLASH:
                at += 1
            elif byte == QUOTE:
                quoted = not quoted
            elif not quoted:
                depth += (byte == OPEN_OBJECT) - (byte == CLOSE_OBJECT)
        if at >= stop and not final:
            return count
        starts[count], stops[count] = start, min(at, stop)
        count += 1
