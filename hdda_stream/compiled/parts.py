"""Compiles the functions that only kernels call, with none of the work that a kernel repeats."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.types.misc import unliteral
from numba.core.typing.templates import infer_global
from numba.extending import models, register_model


def register(function: Callable[..., Any], **options: Any) -> None:
    """Like `register_jitable`, but callers with different options share one compilation."""
    jit = numba.njit(pipeline_class=_Part, no_cpython_wrapper=True, **options)
    infer_global(function, _PartType(jit(function)))


class _PartLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Skip the first of numba's three rounds. The kernel's own rounds come on top anyway."""

    def _finalize_final_module(self) -> None:
        """Set the functions aside for kernels to link, and make no machine code of them here."""
        self._finalized = True
        self._get_module_for_linking()
        for function in self.get_defined_functions():
            function.linkage = "available_externally"
        super()._finalize_final_module()


class _Part(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _PartType(types.Dispatcher):
    """Compiles a function once for all the constants that it is called with."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher)
        self._kept = dispatcher  # numba's own reference is weak

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return super().get_call_type(context, tuple(map(unliteral, arguments)), keywords)


register_model(_PartType)(models.OpaqueModel)
