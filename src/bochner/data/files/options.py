"""What a user can say about a file."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from bochner._errors import InputError, check_choice, check_count, listing


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. What is not given is found from the file; see `read_table`."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    sheet: str | int | None = None
    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(self.separator or "")
        object.__setattr__(self, "separator", separator or self.separator)
        missing = [self.missing] if isinstance(self.missing, str | int | float) else self.missing
        object.__setattr__(self, "missing", tuple(str(marker).strip() for marker in missing or ()))
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(
                f"`separator` must be one character, 'tab' or 'space'; got {self.separator!r}."
            )
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        if self.skip_rows is not None:
            check_count("skip_rows", self.skip_rows, least=0)
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(
                f"`encoding` must be a name such as 'cp1252' or 'utf-16'; got {self.encoding!r}."
            ) from None


def choose_part(names: Sequence[str], sheet: str | int | None, what: str) -> str:
    """Return the sheet, variable or matrix meant: by name, by number from 1, or the only one."""
    if sheet is None and len(names) == 1:
        return names[0]
    if str(sheet) in names:
        return str(sheet)
    numbered = {str(i): name for i, name in enumerate(names, 1)}
    if found := ({name.lower(): name for name in names} | numbered).get(str(sheet).lower()):
        return found
    problem = f"Choose a {what}" if sheet is None else f"There is no {what} {sheet!r}. Choose one"
    raise InputError(f"{problem} with --sheet: {listing(names, 20) or 'it has none'}.")
