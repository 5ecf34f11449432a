"""How our loops are compiled: on first use, without the GIL, and cached where that is possible."""

import logging
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Numba renews a cached loop when the loop's own file changes, and overlooks the files that it
# calls into. Naming each loop after a checksum of those files makes it notice them too.
_SHARED_FILES = ("jit.py", "simd.py", "angles.py", "signs.py")
_CHECKSUM = zlib.crc32(b"".join((files(__package__) / f).read_bytes() for f in _SHARED_FILES))
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no loop allocates, so none needs to count references
}


def is_small(n_values: int) -> bool:
    """Say whether a job goes to its loop's NumPy twin, so that small tables compile few loops.

    The twin then takes under a millisecond more. Only the size counts, never what is cached.
    """
    return n_values <= 2**14


@cache
def _announce() -> None:
    logging.getLogger("bochner").info("Compiling for this machine; later runs skip this step.")


class _Cache(FunctionCache):
    """A cache that a crash or a full disk has damaged costs a compilation, and nothing more."""

    def load_overload(self, *args: Any) -> Any:
        """Unlike Numba's own, this does not import the compiler's library, which takes 0.2 s."""
        try:
            loop = self._load_overload(*args)
        except (EOFError, OSError, pickle.UnpicklingError):
            loop = None
            with suppress(OSError):
                self.flush()
        if loop is None:
            _announce()
        return loop

    def save_overload(self, *args: Any) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            super().save_overload(*args)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a loop. The only fast-math licence is to fuse a multiply with an add."""
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    loop = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        loop._cache = _Cache(function)  # as `enable_caching` does with Numba's own
    except RuntimeError:
        logging.getLogger("bochner").debug("No folder is writable, so loops are not cached.")
    return loop


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper into the loops that call it, so that its vectors stay in registers.

    Python must call its `py_func`: an entry point for Python takes as long again to compile.
    """
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
