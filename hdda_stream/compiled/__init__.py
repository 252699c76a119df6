"""How Python functions become machine code.

Python validates input and owns every array. Compiled code only reads and writes them: it cannot
allocate, so it pays for no reference counts, and it runs without the GIL.
"""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache

from hdda_stream.compiled.parts import register

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_stamps: dict[str, bytes] = {}


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    stamp = _stamp(function)
    # With no writable folder at all, numba refuses to cache. Each process then compiles anew.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(function, stamp)
    return cast(F, dispatcher)


def inline(function: F) -> F:
    """Mark a function that is compiled into the kernels that call it. To Python it stays Python."""
    _stamp(function)
    register(function, forceinline=True, **_OPTIONS)
    return function


def rare(function: F) -> F:
    """Like `inline`, for a long function that seldom runs. Its callers share one copy of it."""
    _stamp(function)
    register(function, **_OPTIONS)
    return function


def counts_as_compiled(module: str, file: str) -> bytes:
    """A digest of the module's file and of the compiled modules that it imports names from.

    numba looks at the one file only, and would run stale code after a callee changed elsewhere.
    """
    if module not in _stamps:
        source = Path(file).read_bytes()
        imported = [name for name in sorted(_stamps) if f"from {name} import".encode() in source]
        _stamps[module] = hashlib.sha256(
            b"".join([source, *(_stamps[name] for name in imported)])
        ).digest()
    return _stamps[module]


def _stamp(function: Callable[..., Any]) -> bytes:
    return counts_as_compiled(function.__module__, function.__code__.co_filename)


_stamp(register)
counts_as_compiled(__name__, __file__)


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's disk cache, kept fresh by our stamp.

    numba's own sets up the whole compiler before it loads anything, which takes a third of a
    second. Finished kernels need none of it.
    """

    def __init__(self, function: Callable[..., Any], stamp: bytes) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = stamp

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return self._load_overload(signature, context)
        except Exception:  # damaged, or left by a release whose classes cannot be unpickled here
            self.flush()
            return None


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    """Says why a first run is slow."""

    said = False

    def on_start(self, happening: Any) -> None:
        if not self.said and happening.data["dispatcher"].py_func.__module__ in _stamps:
            self.said = True
            logging.getLogger("hdda_stream").info("Compiling kernels. Later runs reuse them.")

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())
