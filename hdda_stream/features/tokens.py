"""Text as word and bigram features."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hdda_stream.compiled import inline, kernel
from hdda_stream.features.arrays import Positions, is_ascii, take
from hdda_stream.features.cells import Cells, composed
from hdda_stream.features.interning import Tape, add_name, number_names
from hdda_stream.features.texts import Bytes, Texts, copy
from hdda_stream.memory import Array

#: A longer word is cut here. It is nearly always an encoded attachment.
MAX_WORD_BYTES = 64

_IN_WORD = np.array([byte > 127 or chr(byte).isalnum() for byte in range(256)])
_DOT, _SPACE = b". "


def tokenized(cells: Cells, chosen: Positions) -> Cells:
    """The cells with each chosen one replaced by `field.word` and `field.two words`, of value 1.

    A word is a run of letters and digits, in lower case. New fields follow the old ones.
    """
    stems = Texts.of(take(cells.names, cells.fields[chosen]))
    texts = Texts.of(_folded(cells.texts_of(chosen)))
    starts, tokens = (
        np.zeros(len(chosen) + 1, np.int64),
        np.empty(len(texts.data) + len(chosen), np.int64),
    )
    name = np.empty(np.diff(stems.offsets).max(initial=0) + 2 * MAX_WORD_BYTES + 2, np.uint8)
    names = number_names(
        lambda text, tape: _split(texts, stems, text, name, tape, starts), starts, tokens
    )

    widths = np.ones(len(cells.fields), np.int64)
    widths[chosen] = np.diff(starts)
    is_token = np.zeros(len(widths), bool)
    is_token[chosen] = True
    fields, values = np.repeat(cells.fields, widths), np.repeat(cells.values, widths)
    spellings, is_token = np.repeat(cells.spellings, widths), np.repeat(is_token, widths)
    fields[is_token], values[is_token] = tokens[: starts[-1]] + len(cells.names), 1.0
    indptr = np.concatenate([[0], np.cumsum(widths)])[cells.indptr]
    all_names = pa.concat_arrays([cells.names, names])
    return Cells(indptr, fields, values, spellings, all_names, cells.texts)


def _folded(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """Lower case, with only ASCII between words."""
    if is_ascii(texts):
        return pc.ascii_lower(texts)
    return pc.replace_substring_regex(
        pc.utf8_lower(composed(texts)), r"[^\x00-\x7f\PP]|[^ \PZ]", " "
    )


@inline
def _word_end(data: Bytes, start: int, stop: int) -> int:
    """Where the word that ends at `stop` is cut: between two characters."""
    end = min(stop, start + MAX_WORD_BYTES)
    while start < end < stop and data[end] >> 6 == 2:
        end -= 1
    return end


@kernel
def _split(texts: Texts, stems: Texts, first: int, name: Bytes, tape: Tape, starts: Array) -> int:
    """Write the tokens of each text from `first` on. Return the one at which `tape` is full."""
    data, count = texts.data, 0
    for text in range(first, len(starts) - 1):
        stem = copy(name, 0, stems.data, stems.offsets[text], stems.offsets[text + 1]) + 1
        name[stem - 1] = _DOT
        at, stop, size = texts.offsets[text], texts.offsets[text + 1], 0
        while at < stop:
            start = at
            while at < stop and _IN_WORD[data[at]]:
                at += 1
            if at > start:
                end = _word_end(data, start, at)
                if size:  # `name` still holds the previous word.
                    name[size] = _SPACE
                    if not add_name(tape, count, name, copy(name, size + 1, data, start, end)):
                        return text
                    count += 1
                size = copy(name, stem, data, start, end)
                if not add_name(tape, count, name, size):
                    return text
                count += 1
            at += 1
        starts[text + 1] = starts[first] + count
    return len(starts) - 1
