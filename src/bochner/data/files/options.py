"""What a user can say about a file."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from bochner._errors import InputError, check_choice, check_count


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. What is not given is found from the file; see `read_table`."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    sheet: str | int | None = None
    missing: Sequence[str | float] = ()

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
