"""The numba decorators for all compiled code, with an on-disk cache that tracks dependencies."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator
from numba.extending import is_jitted, register_jitable

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_inline_functions: set[Callable[..., Any]] = set()


def jit_kernel(function: F) -> F:
    """Compile at first use, and cache on disk until the source file of `function` or of a callee changes."""
    return _compile_cached(function, nogil=True)


def jit_nonallocating(function: F) -> F:
    """As `jit_kernel`, for a function that allocates no arrays. Its slices skip reference counting."""
    return _compile_cached(function, nogil=True, _nrt=False)


def jit_low_latency(function: F) -> F:
    """As `jit_nonallocating`, but holding the GIL: for a function whose cost is mostly call overhead."""
    return _compile_cached(function, _nrt=False)


def jit_inline(function: F) -> F:
    """Inline `function` into the kernels that call it. It must not allocate arrays.

    It gets no wrapper for calls from Python, which would take a third of the compilation time.
    """
    _inline_functions.add(function)
    return cast(F, register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function))


def _compile_cached(function: F, **options: bool) -> F:
    dispatcher = numba.njit(**options, **_OPTIONS)(function)
    dispatcher._cache = _KernelCache(function)
    return cast(F, dispatcher)


class _ReadOnlyLocator(InTreeCacheLocator):  # type: ignore[misc]
    def ensure_cache_path(self) -> None:
        """numba's locators reject a directory that is not writable."""


class _PackageCacheImpl(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_ReadOnlyLocator,)


class _WritableCacheImpl(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*CompileResultCacheImpl._locator_classes, _ReadOnlyLocator)


class _DependencyAwareCache(FunctionCache):  # type: ignore[misc]
    """The cache beside the source. numba's default key covers only the source file of the function itself."""

    _impl_class = _PackageCacheImpl

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        modules: set[ModuleType] = set()
        _collect_dependencies(inspect.getmodule(self._py_func), modules)
        return super()._index_key(signature, codegen), tuple(sorted(map(_hash_source, modules)))


class _KernelCache(_DependencyAwareCache):
    """Writes to numba's first writable directory, if any, and also reads the cache beside the source."""

    _impl_class = _WritableCacheImpl

    def load_overload(self, signature: Any, context: Any) -> Any:
        overload = super().load_overload(signature, context)
        return overload or _DependencyAwareCache(self._py_func).load_overload(signature, context)

    def save_overload(self, signature: Any, overload: Any) -> None:
        with suppress(OSError):  # On a read-only or full disk, the kernel stays in memory only.
            super().save_overload(signature, overload)


def _collect_dependencies(module: ModuleType | None, modules: set[ModuleType]) -> None:
    """Add to `modules` both `module` and the modules of its package from which it imports compiled code."""
    if module is None or module in modules:
        return
    modules.add(module)
    package = module.__name__.partition(".")[0] + "."
    for value in vars(module).values():
        is_inline = inspect.isfunction(value) and value in _inline_functions
        if is_inline or is_jitted(value) or isinstance(value, ModuleType):
            source = inspect.getmodule(value)
            if source and source.__name__.startswith(package):
                _collect_dependencies(source, modules)


@cache
def _hash_source(module: ModuleType) -> str:
    return hashlib.sha256(Path(module.__file__).read_bytes()).hexdigest() if module.__file__ else ""
