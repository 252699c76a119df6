"""One dict to a batch of one row, read in place through CPython's stable C API.

A Python loop over the items takes longer than the whole learning step. Kernels built on this
module must hold the GIL. They read only built-in types, so no Python code runs meanwhile.
"""

import math
import struct
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from hdda_stream.compiled import inline, rare
from hdda_stream.compiled.intrinsics import load_word, prefetch, signed
from hdda_stream.features.encoding import Batch, Expand, bounded
from hdda_stream.features.labels import UNLABELLED
from hdda_stream.features.limits import MAX_NAME_BYTES
from hdda_stream.features.slots import (
    NUMBER,
    Slots,
    expect_text,
    hash_number,
    name_hash,
    number_slot,
    outgrows_cache,
    prefetch_texts,
    spelled_number,
    text_slot,
)
from hdda_stream.features.texts import PIECE, Bytes
from hdda_stream.memory import Array

types: Any = numba.types  # its annotations lack tuples and external functions

#: What `encode_dict` returns. After GREW and CRAMPED the vocabulary has changed.
DONE, GREW, CRAMPED, NOT_PLAIN, TOO_LONG = range(5)

_TYPE_OFFSET = object.__basicsize__ - struct.calcsize("P")  # ob_type ends every object's header
_TEXT_OFFSET = sys.getsizeof("")  # about where an ASCII string keeps its bytes
_PAGE = 4096
_FEATURES, _LOWER_CASE = np.frombuffer(b"features" + b" " * 8, np.uint64)
_WORD, _BYTES = ir.IntType(64), ir.IntType(8).as_pointer()

_size_of = types.ExternalFunction("PyDict_Size", types.intp(types.intp))
_as_float = types.ExternalFunction("PyFloat_AsDouble", types.float64(types.intp))
_is_subtype = types.ExternalFunction("PyType_IsSubtype", types.int32(types.intp, types.intp))
_contains = types.ExternalFunction("PyDict_Contains", types.int32(types.intp, types.intp))
_new_integer = types.ExternalFunction("PyLong_FromLongLong", types.intp(types.int64))
_release = types.ExternalFunction("Py_DecRef", types.none(types.intp))
_clear_error = types.ExternalFunction("PyErr_Clear", types.none())


def _c_function(name: str, result: Any, inputs: int, outputs: int) -> Callable[..., Any]:
    """A C function of objects and then of words that it writes, as one that returns a tuple.

    The words start as the trailing arguments, and follow the C result in the tuple.
    """
    returned = types.Tuple([result, *[types.int64] * outputs])

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        given = cgutils.unpack_tuple(builder, arguments[0])
        words = [cgutils.alloca_once_value(builder, word) for word in given[inputs:]]
        passed = [*given[:inputs], *words]
        kind = ir.FunctionType(context.get_value_type(result), [value.type for value in passed])
        value = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), passed)
        return context.make_tuple(builder, returned, [value, *map(builder.load, words)])

    def declare(_: Any, arguments: Any) -> Any:
        return returned(types.UniTuple(types.int64, inputs + outputs)), generate

    function: Callable[..., Any] = intrinsic(declare)
    return function


_next_item = _c_function("PyDict_Next", types.int32, 1, 3)
_as_utf8 = _c_function("PyUnicode_AsUTF8AndSize", types.int64, 1, 1)
_as_integer = _c_function("PyLong_AsLongLongAndOverflow", types.int64, 1, 1)


def _built_in(symbol: str) -> Callable[[], int]:
    """The address of one of the interpreter's own objects, which differs between processes."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        return builder.ptrtoint(context.get_python_api(builder).get_c_object(symbol), _WORD)

    address: Callable[[], int] = intrinsic(lambda _: (types.int64(), generate))
    return address


_DICT, _STR, _FLOAT, _INT, _NONE = map(
    _built_in, ["PyDict_Type", "PyUnicode_Type", "PyFloat_Type", "PyLong_Type", "_Py_NoneStruct"]
)


def _view(_: Any, address: Any, size: Any) -> Any:
    kind = types.Array(types.uint8, 1, "C", readonly=True)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array, data = (
            context.make_array(kind)(context, builder),
            builder.inttoptr(arguments[0], _BYTES),
        )
        context.populate_array(
            array, data=data, shape=[arguments[1]], strides=[_WORD(1)], itemsize=1, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64), generate


#: `_bytes_at(address, size)`. numba's own `carray` needs reference counts.
_bytes_at: Callable[[int, int], Bytes] = intrinsic(_view)


@inline
def _type_of(address: int) -> Any:
    return np.int64(load_word(_bytes_at(address + _TYPE_OFFSET, 8), 0))


@inline
def _plain_value(value: int) -> Any:
    """The number at this address: NaN if it is missing, and infinite if it is no plain number."""
    kind = _type_of(value)
    if kind == _FLOAT() or (kind != _INT() and _is_subtype(kind, _FLOAT())):
        return _as_float(value)
    if kind == _INT() or _is_subtype(kind, _INT()):
        number, overflow = _as_integer((value, 0))
        return math.inf if overflow else float(number)
    return math.nan if value == _NONE() else math.inf


@inline
def _is_plain_name(name: Bytes) -> Any:
    """False for the names that `flatten` may refuse, or from which it strips "features."."""
    if len(name) > 8 and name[8] == ord(".") and load_word(name, 0) | _LOWER_CASE == _FEATURES:
        return False
    return len(name) <= MAX_NAME_BYTES


@inline
def _utf8(text: int) -> tuple[int, int]:
    """The address and size of a string's UTF-8. Both are 0 where a lone surrogate has none."""
    address, size = _as_utf8((text, 0))
    if not address:
        _clear_error()
    return address, size if address else 0


@inline
def _readable(address: int, size: int) -> int:
    """`size`, and then what is left of the page, so that a name can be read in whole pieces."""
    return size + min(PIECE, -(address + size) & _PAGE - 1)


@rare
def _repeats_a_number(x: int) -> bool:
    """Whether the dict has both 7 and "7", which name one feature."""
    position, found = 0, False
    for _ in range(_size_of(x)):
        _, position, key, _ = _next_item((x, position, 0, 0))
        address, size = _utf8(key) if _type_of(key) == _STR() else (0, 0)
        number = spelled_number(_bytes_at(address, size), 0, size)
        if number >= 0:
            twin = _new_integer(number)
            found |= _contains(x, twin) > 0
            _release(twin)
    return found


@inline
def _is_plain_key(key: int) -> Any:
    if _type_of(key) == _STR():
        address, size = _utf8(key)
        return address != 0 and _is_plain_name(_bytes_at(address, size))
    return _type_of(key) == _INT() and _as_integer((key, 0))[0] >= 0  # -1 on overflow


@inline
def _read_items(x: int, batch: Batch, scratch: Any) -> int:
    """Put the keys' addresses in place of slots, beside their values. Count them, or return -1.

    Nothing has changed yet, so an item that is not plain leaves no trace of those before it.
    """
    position = count = numbered = 0
    for i in range(np.uint64(_size_of(x))):
        _, position, key, value = _next_item((x, position, 0, 0))
        batch.slots[i], scratch[i] = key, value
        prefetch(_bytes_at(key, 1), 0)
        prefetch(_bytes_at(key, 1), _TEXT_OFFSET)
        prefetch(_bytes_at(value, 1), 0)
    for i in range(np.uint64(_size_of(x))):
        key, number = batch.slots[i], _plain_value(signed(scratch[i]))
        if math.isnan(number):
            continue
        if math.isinf(number) or not _is_plain_key(key):
            return -1
        batch.slots[count], batch.values[count] = key, bounded(number)
        count, numbered = count + 1, numbered + (_type_of(key) == _INT())
    return -1 if 0 < numbered < count and _repeats_a_number(x) else count


@inline
def _prefetch_names(slots: Slots, keys: Array, digests: NDArray[np.uint64]) -> None:
    count = 0
    for key in keys:
        if _type_of(key) == _INT():
            prefetch(slots.by_number, _as_integer((key, 0))[0])
        else:
            address, size = _utf8(key)
            name = _bytes_at(address, _readable(address, size))
            digests[count], count = expect_text(slots, name, 0, size), count + 1
    prefetch_texts(slots, digests, count)


@inline
def _slot_of(slots: Slots, key: int, hashing: bool, adding: bool) -> tuple[Any, Any]:
    """The slot and hash of the plain key at this address."""
    if _type_of(key) == _INT():
        number, _ = _as_integer((key, 0))
        return number_slot(slots, number, NUMBER, adding), hash_number(number)
    address, size = _utf8(key)
    name = _bytes_at(address, _readable(address, size))
    digest = name_hash(name, 0, size) if hashing else np.uint64(0)
    return text_slot(slots, name, 0, size, adding), digest


@inline
def encode_dict(
    expand: Expand,
    hashing: bool,
    recipe: Any,
    slots: Slots,
    batch: Batch,
    hashes: NDArray[np.uint64],
    x: int,
    label: int,
    weight: float,
) -> int:
    """Make the dict whose `id` is `x` the batch's first row, if it holds only plain numbers."""
    if not _is_subtype(_type_of(x), _DICT()):
        return NOT_PLAIN
    if _size_of(x) > len(hashes):
        return TOO_LONG
    status, learning = slots.status[0], label != UNLABELLED
    size, count = status.size, _read_items(x, batch, hashes)
    if count < 0:
        return NOT_PLAIN
    if outgrows_cache(slots):
        _prefetch_names(slots, batch.slots[:count], hashes)
    for i in range(np.uint64(count)):
        batch.slots[i], hashes[i] = _slot_of(slots, batch.slots[i], hashing, learning)
    batch.indptr[1] = expand(recipe, slots, batch, hashes, 0, count, learning)
    batch.labels[0], batch.weights[0] = label, weight
    if status.cramped:
        return CRAMPED
    return GREW if status.size > size else DONE
