"""What we raise and warn, and the checks on options that every layer shares."""

import warnings
from collections.abc import Collection, Iterable
from importlib import import_module
from numbers import Integral
from types import ModuleType


class InputError(ValueError):
    """Data or an option that cannot be used. The message says what to do next."""


class MissingExtraError(ImportError):
    """An optional package is needed. The message gives the install command."""


class DataWarning(UserWarning):
    """Part of the data was left out, or looks unlike a measurement."""


def warn(message: str) -> None:
    """Give a `DataWarning`. It points a few calls up, at about the public function's caller."""
    warnings.warn(message, DataWarning, stacklevel=5)


def require(module: str, *, extra: str) -> ModuleType:
    """Import an optional package, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the package {module.partition('.')[0]}, from the extra bochner[{extra}]. "
            f'In your copy of Bochner, run: pip install ".[{extra}]"'
        ) from error


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse an option that is not one of `choices`."""
    if value not in choices:
        raise InputError(f"`{name}` must be one of {listing(choices)}; got {value!r}.")


def check_count(name: str, value: object, *, least: int = 1, most: int | None = None) -> None:
    """Refuse an option that is not a whole number within its limits."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"`{name}` must be a whole number of at least {least}; got {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"`{name}` is {value:,}, above the limit of {most:,}.")


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items for a message.

    >>> listing("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"`level` must be between 0 and 1, such as 0.9; got {level!r}.")
