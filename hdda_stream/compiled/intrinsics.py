"""Single instructions that numba has no name for. They do not exist in Python."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from hdda_stream.compiled import counts_as_compiled

counts_as_compiled(__name__, __file__)

#: To numba, `int` of an unsigned number stays unsigned, and mixing the two kinds gives a float.
signed = cast(Callable[[Any], int], np.int64)


def address_of(context: Any, builder: Any, kinds: Any, arguments: Any, width: int = 0) -> Any:
    """For an intrinsic with the arguments `array, *index`: the address of `array[*index, 0...]`.

    Under NUMBA_BOUNDSCHECK, the `width` elements from there on must lie inside the array.
    """
    array = context.make_array(kinds[0])(context, builder, arguments[0])
    given = zip(arguments[1:], kinds[1:], strict=True)
    index = [context.cast(builder, number, kind, types.intp) for number, kind in given]
    index += [cgutils.intp_t(0)] * (kinds[0].ndim - len(index))
    checked = bool(width and context.enable_boundscheck)
    if checked:
        last = [*index[:-1], builder.add(index[-1], cgutils.intp_t(width - 1))]
        cgutils.get_item_pointer(context, builder, kinds[0], array, last, boundscheck=True)
    return cgutils.get_item_pointer(context, builder, kinds[0], array, index, boundscheck=checked)


def _load_word(_: Any, data: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, signature.args, arguments, 8)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, index), generate


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        byte, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = builder.bitcast(address_of(context, builder, signature.args, arguments), byte)
        kind = ir.FunctionType(ir.VoidType(), [byte, flag, flag, flag])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, flag(0), flag(3), flag(1)])  # read, keep cached, data
        return context.get_dummy_value()

    return types.none(array, index), generate


def _copy_bytes(_: Any, target: Any, source: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, of = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        cgutils.raw_memcpy(builder, to.data, of.data, of.nitems, 1)
        return context.get_dummy_value()

    return types.none(target, source), generate


def _bit_counter(count: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return count(builder, arguments[0])

    counter: Callable[[Any], Any] = intrinsic(lambda _, word: (types.uint64(word), generate))
    return counter


def _folded_product(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, word = ir.IntType(128), ir.IntType(64)
        product = builder.mul(*(builder.zext(factor, wide) for factor in arguments))
        return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), word)

    return types.uint64(types.uint64, types.uint64), generate


def _frozen(_: Any, array: Any) -> Any:
    return array.copy(readonly=True)(array), lambda context, builder, signature, given: given[0]


def _assume(_: Any, fact: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.assume(arguments[0])
        return context.get_dummy_value()

    return types.none(types.boolean), generate


#: `folded_product(a, b)`: the two halves of the 128-bit product of two uint64s, xor-ed.
folded_product: Callable[[Any, Any], Any] = intrinsic(_folded_product)

#: `frozen(array)`: the same, read-only. What it is passed to then compiles for one type, not two.
frozen: Callable[[Any], Any] = intrinsic(_frozen)

#: `assume(fact)`: let the compiler rely on it, unchecked.
assume: Callable[[bool], None] = intrinsic(_assume)

#: For a uint64: the zeros below its lowest set bit, and how many bits are set.
lowest_bit = _bit_counter(lambda builder, word: builder.cttz(word, cgutils.false_bit))
bit_count = _bit_counter(lambda builder, word: builder.ctpop(word))

#: `load_word(data, i)`: the eight bytes from `data[i]` on, as a uint64. The caller checks bounds.
load_word: Callable[[Any, Any], Any] = intrinsic(_load_word)

#: `copy_bytes(target, source)`: `target[:] = source`, for separate runs of as many bytes.
copy_bytes: Callable[[Any, Any], None] = intrinsic(_copy_bytes)

#: `prefetch(array, i)`: start to bring `array[i]` into the cache. Any index is safe.
prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)
