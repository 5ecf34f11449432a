"""Parquet, in runs of whole row groups."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from bochner.data.cells import from_cells
from bochner.data.columns import Column
from bochner.data.files.blocks import Block
from bochner.data.files.database import connect, local_file
from bochner.data.files.options import ReadOptions

_MOST_CELLS = 6_000_000  # in a block: a larger row group is read in parts


def read_parquet(path: Path, options: ReadOptions, block_rows: int | None) -> Iterator[Block]:
    with connect() as database:
        database.execute("SET parquet_metadata_cache = true")
        file = local_file(path)
        # Folders named key=value must not add columns.
        scan = f"read_parquet({file}, hive_partitioning = false)"
        names = database.sql(f"FROM {scan}").columns
        # Columns go by position, so that their names never enter a query.
        scan += f" AS t({', '.join(f'c{j}' for j in range(len(names)))})"
        position = {name: j for j, name in enumerate(names)}

        def fetch(where: str, wanted: Sequence[str], _: Collection[str]) -> dict[str, Column]:
            picked = ", ".join(f"c{position[name]}" for name in wanted)
            arrays = database.sql(f"SELECT {picked} FROM {scan} {where}").fetchnumpy().values()
            return {name: from_cells(name, a) for name, a in zip(wanted, arrays, strict=True)}

        if block_rows is None:
            yield Block(names, partial(fetch, ""))
            return
        for start, stop in pairwise(_edges(database, file, max(1, _MOST_CELLS // len(names)))):
            rows = f"WHERE file_row_number >= {start} AND file_row_number < {stop}"
            yield Block(names, partial(fetch, rows))


def _edges(database: Any, file: str, most_rows: int) -> list[int]:
    """Return the rows at which blocks start and end: between row groups, where those are small."""
    query = f"SELECT row_group_num_rows FROM parquet_metadata({file}) WHERE column_id = 0"
    edges, end = [0], 0
    for (size,) in database.sql(f"{query} ORDER BY row_group_id").fetchall():
        if end > edges[-1] and end + size - edges[-1] > most_rows // 2:
            edges.append(end)
        n_parts = -(-size // most_rows)
        edges += [end + size * part // n_parts for part in range(1, n_parts)]
        end += size
    return [*edges, end]
