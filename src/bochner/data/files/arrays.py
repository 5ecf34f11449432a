"""Formats that hold arrays: NumPy's, MATLAB's, flow cytometry's FCS and AnnData's h5ad."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bochner._errors import InputError, require
from bochner.data.cells import from_cells
from bochner.data.columns import Column
from bochner.data.files.blocks import Block
from bochner.data.files.layout import name_columns
from bochner.data.files.options import ReadOptions, choose_part

_BLOCK_CELLS = 4_000_000


def read_npy(path: Path, options: ReadOptions, block_rows: int | None) -> Iterator[Block]:
    def mapped() -> Any:
        return np.lib.format.open_memmap(path, mode="r")  # which refuses pickled objects

    shape, fields = mapped().shape, mapped().dtype.names
    if len(shape) not in ((1,) if fields else (1, 2)):
        raise InputError(f"It must hold a table of rows and columns; got shape {shape}.")
    width = len(fields) if fields else 1 if len(shape) == 1 else shape[1]
    for rows in _slices(shape[0], width, block_rows):
        part = np.array(mapped()[rows])  # a new map each time, so that its pages are given back
        yield _block({name: part[name] for name in fields}) if fields else _matrix(part)


def read_mat(path: Path, options: ReadOptions, block_rows: int | None) -> Iterator[Block]:
    from scipy.io import loadmat, matlab, whosmat

    if matlab.matfile_version(str(path))[0] == 2:
        raise InputError("MATLAB's v7.3 format is not supported. Save it with save(..., '-v7').")
    found = whosmat(str(path))
    names = [name for name, _, _ in found]
    if options.sheet is None:
        tables = [
            n for n, shape, kind in found if kind != "char" and (max(shape) > 1 or kind == "struct")
        ]
        names = tables or names
    name = choose_part(names, options.sheet, "variable")
    array = loadmat(str(path), variable_names=[name])[name]
    if array.dtype.names and array.size == 1:  # a struct of columns
        yield _block({field: _unwrap(array[field].item()) for field in array.dtype.names})
    elif array.ndim == 2 and array.dtype.kind in "iufb":
        yield _matrix(_dense(array).T if array.shape[0] == 1 else _dense(array))
    else:
        raise InputError(f"Variable {name!r} must be a matrix of numbers or a struct of columns.")


def read_fcs(path: Path, options: ReadOptions, block_rows: int | None) -> Iterator[Block]:
    file = require("flowio", extra="bio").FlowData(str(path))
    stains = [stain.strip() for stain in file.pns_labels]
    names = [
        stain if stain and stains.count(stain) == 1 and detector.lower() != "time" else detector
        for stain, detector in zip(stains, file.pnn_labels, strict=True)
    ]
    names = name_columns(names, str(path))
    columns = dict(zip(names, file.as_array(preprocess=False).T, strict=True))
    if file.time_index is not None:  # the instrument's clock, which is no measurement
        tick = float(file.text.get("timestep", "").strip() or 1)
        name = names[file.time_index]
        columns[name] = (columns[name] * tick * 1e6).astype("datetime64[us]")
    yield _block(columns)


def read_h5ad(path: Path, options: ReadOptions, block_rows: int | None) -> Iterator[Block]:
    anndata = require("anndata", extra="bio")
    with warnings.catch_warnings(action="ignore"):  # about old layouts, which it reads all the same
        data = anndata.read_h5ad(path, backed="r")
    try:
        matrices = {**data.obsm, **data.layers}
        choice = choose_part(["X", "obs", *matrices], options.sheet or "X", "matrix")
        notes = {str(name): data.obs[name] for name in data.obs.columns}
        if choice == "obs":
            yield _block(notes)
            return
        matrix = data.X if choice == "X" else matrices[choice]
        matrix = matrix.to_numpy() if hasattr(matrix, "to_numpy") else matrix
        names = name_columns([*map(str, data.var_names)], str(path))
        if choice in data.obsm:
            names = [f"{choice}_{j + 1}" for j in range(matrix.shape[1])]
        for rows in _slices(data.n_obs, len(names), block_rows):
            columns = dict(zip(names, _dense(matrix[rows]).T, strict=True))
            extra = {name: notes[name].iloc[rows] for name in notes if name not in columns}
            yield Block(names, partial(_fetch, columns | extra), on_request=list(extra))
    finally:
        data.file.close()


def _slices(n_rows: int, width: int, block_rows: int | None) -> list[slice]:
    step = max(1, n_rows if block_rows is None else _BLOCK_CELLS // max(width, 1))
    return [slice(start, start + step) for start in range(0, max(n_rows, 1), step)]


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def _unwrap(field: Any) -> Any:
    """Return a struct's field as a column. MATLAB wraps each word of a cell array in an array."""
    cells = np.squeeze(field)
    if cells.dtype == object and cells.ndim == 1:
        return [cell.item() if cell.size == 1 else cell if cell.size else None for cell in cells]
    return np.atleast_1d(cells)


def _matrix(array: Any) -> Block:
    columns = array.T if array.ndim == 2 else array[None]
    return _block({str(j): column for j, column in enumerate(columns)}, named=False)


def _block(columns: Mapping[str, Any], *, named: bool = True) -> Block:
    return Block(list(columns), partial(_fetch, columns), named)


def _fetch(
    columns: Mapping[str, Any], wanted: Sequence[str], _: Collection[str]
) -> dict[str, Column]:
    return {name: from_cells(name, columns[name]) for name in wanted}
