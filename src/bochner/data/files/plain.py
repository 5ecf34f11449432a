"""The quick way through a column of text: Arrow converts it while every cell is beyond doubt."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bochner.data.arrow import from_arrow
from bochner.data.columns import EXACT, is_whole
from bochner.data.dates import is_iso
from bochner.data.text import is_gap


@dataclass
class Cells:
    """A column that grows run by run: as numbers or ISO times while it is `plain`, then as text."""

    plain: bool
    dtype: Any = None
    values: bytearray = field(default_factory=bytearray)  # which grows without a copy
    words: list[Any] = field(default_factory=list)

    def add(self, words: Any, mark: str | None, missing: Collection[str]) -> None:
        with suppress(pa.ArrowInvalid):
            found = _convert(words, mark, missing) if self.plain else None
            if found is not None and (not self.values or found.dtype == self.dtype):
                self.dtype = found.dtype
                return self.values.extend(found.view(np.uint8).data)
        self.plain = False
        self.words.append(words)

    def whole(self) -> Any:
        return (
            pa.chunked_array(self.words) if self.words else np.frombuffer(self.values, self.dtype)
        )


def characters(words: Any) -> bytes:
    """Return all cells end to end, which is far quicker to search than they are one by one."""
    return bytes(memoryview(words.buffers()[2] or b""))


def _convert(cells: Any, mark: str | None, missing: Collection[str]) -> Any:
    written = characters(cells)
    if mark == ",":
        buffers = [*cells.buffers()[:2], pa.py_buffer(written.replace(b",", b"."))]
        cells = pa.Array.from_buffers(cells.type, len(cells), buffers)
    cells = pc.ascii_trim_whitespace(cells) if b" " in written else cells
    if any(map(is_iso, cells[:5].to_pylist())):
        return _cast(cells, pa.timestamp("us"), missing)
    if mark != "." and b"." in written and (mark == "," or _may_be_thousands(cells)):
        return None
    numbers = _cast(cells, pa.float64(), missing)
    if not is_whole(numbers):
        return numbers
    is_code = pc.starts_with(cells, "0").true_count > np.count_nonzero(numbers == 0)
    return None if is_code or (abs(numbers) >= EXACT).any() else numbers


def _cast(cells: Any, kind: Any, missing: Collection[str]) -> Any:
    with suppress(pa.ArrowInvalid):
        cells[:200].cast(kind)  # a cast that fails on many cells is slow
        return from_arrow("", cells.cast(kind))
    last = pc.binary_slice(cells.view(pa.binary()), -1).view(cells.type)
    filled = pc.or_(pc.ascii_is_decimal(last), pc.ends_with(last, "f"))  # as inf does
    others = cells.filter(pc.invert(filled)).unique().to_pylist()
    if not all(is_gap(word) or word in missing for word in others):
        raise pa.ArrowInvalid
    return from_arrow("", pc.if_else(filled, cells, pa.nulls(len(cells), cells.type)).cast(kind))


def _may_be_thousands(cells: Any) -> bool:
    return bool(pc.match_substring_regex(cells, r"\.\d{3}$").true_count)
