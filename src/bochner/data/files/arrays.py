"""Formats that hold arrays: NumPy's, MATLAB's and AnnData's h5ad."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bochner._errors import InputError, require
from bochner.data.cells import is_a
from bochner.data.files.blocks import Choice, RawBlock, ReadOptions, choose_part
from bochner.data.files.layout import name_columns
from bochner.data.frames import rows_in_block


def read_npy(path: Path, _: ReadOptions, __: Choice, block_rows: int | None) -> Iterator[RawBlock]:
    def mapped() -> Any:
        return np.lib.format.open_memmap(path, mode="r")  # which refuses pickled objects

    shape, fields = mapped().shape, mapped().dtype.names
    if len(shape) not in ((1,) if fields else (1, 2)):
        raise InputError(f"It must hold a table of rows and columns; got shape {shape}.")
    for rows in _slices(shape[0], fields or range(1 if len(shape) == 1 else shape[1]), block_rows):
        part = np.array(mapped()[rows])  # a new map each time, so that its pages are given back
        yield RawBlock({name: part[name] for name in fields}) if fields else _matrix(part)


def read_mat(path: Path, options: ReadOptions, _: Choice, __: int | None) -> Iterator[RawBlock]:
    from scipy.io import loadmat, matlab

    if matlab.matfile_version(str(path))[0] == 2:
        raise InputError("MATLAB's v7.3 format is not supported. Save it with save(..., '-v7').")
    # Tables and strings are objects that only MATLAB can read. `whosmat` fails on them.
    with warnings.catch_warnings(action="ignore", category=matlab.MatReadWarning):
        loaded = {k: v for k, v in loadmat(str(path)).items() if not k.startswith("__")}
    found = {k: v for k, v in loaded.items() if not isinstance(v, matlab.MatlabOpaque)}
    tables = [k for k, v in found.items() if v.dtype.names or (v.ndim > 1 and max(v.shape) > 1)]
    if len(found) < len(loaded) and not tables:
        raise InputError("Only MATLAB can read its tables. Save them with writetable.")
    name = choose_part(
        tables if tables and options.sheet is None else [*found], options.sheet, "variable"
    )
    if (array := found[name]).dtype.names and array.size == 1:  # a struct of columns
        yield RawBlock({field: _unwrap(array[field].item()) for field in array.dtype.names})
    elif array.ndim == 2 and array.dtype.kind in "iufb":
        yield _matrix(_dense(array).T if array.shape[0] == 1 else _dense(array))
    else:
        raise InputError(f"Variable {name!r} must be a matrix of numbers or a struct of columns.")


def read_h5ad(path: Path, options: ReadOptions, _: Choice, rows: int | None) -> Iterator[RawBlock]:
    anndata, h5py = require("anndata", extra="bio"), require("h5py", extra="bio")

    def load(element: Any) -> Any:
        """Read a frame, but leave a matrix on disk. In old layouts, all is read already."""
        if not isinstance(element, h5py.Group):
            return element
        sparse = element.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix")
        return (anndata.io.sparse_dataset if sparse else anndata.io.read_elem)(element)

    with h5py.File(path) as parts:
        if not isinstance(parts["obs"], h5py.Group):  # from before AnnData 0.7
            with warnings.catch_warnings(action="ignore"):
                old = anndata.read_h5ad(path)
            parts = {key: getattr(old, key) for key in ("X", "obs", "var", "obsm", "layers")}
        groups = {name: key for key in ("obsm", "layers") for name in parts.get(key, ())}
        name = choose_part(
            [*["X"] * ("X" in parts), "obs", *groups], options.sheet or "X", "matrix"
        )
        notes = _columns(load(parts["obs"]))
        if name == "obs":
            yield RawBlock(notes, typed=True)
            return
        matrix = load(parts[groups[name]][name] if name in groups else parts["X"])
        if is_a(matrix, "pandas", "DataFrame"):
            yield RawBlock(own := _columns(matrix), typed=True, on_request=_others(notes, own))
            return
        names = [f"{name}_{j + 1}" for j in range(matrix.shape[1])]
        if groups.get(name) != "obsm":
            names = name_columns([*map(str, load(parts["var"]).index)], str(path))
        for span in _slices(matrix.shape[0], names, rows):
            own = dict(zip(names, _dense(matrix[span]).T, strict=True))
            yield RawBlock(own, typed=True, on_request=_others(notes, own, span))


def _columns(frame: Any) -> dict[str, Any]:
    return {str(name): series for name, series in frame.items()}


def _others(notes: Mapping[str, Any], own: Mapping[str, Any], rows: slice = slice(None)) -> Any:
    return {name: series.iloc[rows] for name, series in notes.items() if name not in own}


def _slices(n_rows: int, names: Sequence[Any], block_rows: int | None) -> list[slice]:
    step = rows_in_block(block_rows, names) or max(n_rows, 1)
    return [slice(start, start + step) for start in range(0, max(n_rows, 1), step)]


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def _unwrap(field: Any) -> Any:
    """Return a struct's field as a column. MATLAB wraps each word of a cell array in an array."""
    cells = np.squeeze(field)
    if cells.dtype == object and cells.ndim == 1:
        return [cell.item() if cell.size == 1 else cell if cell.size else None for cell in cells]
    return np.atleast_1d(cells)


def _matrix(array: Any) -> RawBlock:
    columns = array.T if array.ndim == 2 else array[None]
    return RawBlock({str(j): column for j, column in enumerate(columns)}, named=False)
