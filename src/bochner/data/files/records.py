"""JSON Lines: one object on each line. An array of objects is read too, but whole."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from bochner._errors import InputError
from bochner.data.files.blocks import BLOCK_CHARACTERS, Choice, RawBlock, ReadOptions, open_text


def read_json_lines(
    path: Path, options: ReadOptions, _: Choice, block_rows: int | None
) -> Iterator[RawBlock]:
    size = -1 if block_rows is None else BLOCK_CHARACTERS // 4  # objects are bulkier than text
    names: dict[str, None] = {}
    with open_text(path, options) as stream:
        n_lines = sum(1 for _ in zip(range(options.skip_rows or 0), stream, strict=False))
        while lines := stream.readlines(size):
            if not names and lines[0].lstrip().startswith("["):  # one array of objects
                lines = [*map(json.dumps, json.loads("".join(lines) + stream.read()))]
            rows = [_record(line, i) for i, line in enumerate(lines, n_lines + 1) if line.strip()]
            n_lines += len(lines)
            names |= dict.fromkeys(chain.from_iterable(rows))
            yield RawBlock({name: [row.get(name) for row in rows] for name in names})


def _record(line: str, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too deep or too long")
        raise InputError(
            f"Line {number:,} is not valid JSON ({cause}). JSON Lines has one object on each line."
        ) from error
    if not isinstance(record, dict):
        raise InputError(
            f"Line {number:,} is not a JSON object, which JSON Lines has on each line."
        )
    return _flatten(record) if dict in map(type, record.values()) else record


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        inner = _flatten(value).items() if isinstance(value, dict) else None
        flat |= {key: value} if inner is None else {f"{key}.{k}": v for k, v in inner}
    return flat
