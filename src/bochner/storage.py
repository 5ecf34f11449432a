"""Saving and loading without pickle: a .npz file of arrays, with a JSON header that joins them."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from bochner._errors import InputError
from bochner._files import replacing

FORMAT = 3

# The only classes that a file can name, and their modules. Their names and fields are part of the
# format: a new field needs a default, and any other change needs a new format.
_TYPES = {
    "Gaussian": "kernels",
    "InverseMultiquadric": "kernels",
    "Laplace": "kernels",
    "Matern": "kernels",
    "About": "data.table",
    "Encoding": "data.encoding",
    "Layout": "data.bags",
    "BagEmbedding": "embeddings.bags",
    "Nearness": "embeddings.nearness",
    "Extremes": "embeddings.pooling",
    "FeatureMap": "embeddings.feature_map",
    "Grid": "embeddings.grid",
    "Sketch": "sketches.sketch",
    "StratifiedSketch": "sketches.strata",
    "SegmentMap": "sketches.segments",
    "Key": "sketches.segments",
    "NodewiseRegression": "sketches.relations",
    "Clock": "sketches.clock",
    "PeriodSketch": "sketches.periods",
    "CauseEffectClassifier": "applications.causal",
    "Summary": "embeddings.summary",
    "Aligner": "instruments.aligner",
    "BagClassifier": "learn.estimators",
    "BagNetClassifier": "learn.networks",
    "BagNetRegressor": "learn.networks",
    "BagRegressor": "learn.estimators",
    "Calibration": "learn.targets",
    "CleanVariances": "learn.noise",
    "Ellipsoid": "learn.moments",
    "FourierFeatures": "learn.features",
    "Inputs": "learn.inputs",
    "InstanceModel": "learn.instances",
    "Intervals": "learn.intervals",
    "Location": "learn.perceptron",
    "Member": "learn.ensemble",
    "Network": "learn.perceptron",
    "NoiseGauge": "learn.noise",
    "PhaseFeatures": "learn.features",
    "RandomRidge": "learn.outer",
    "Ridge": "learn.ridge",
    "Support": "learn.moments",
}

_SKETCHES = ("Sketch", "PeriodSketch", "StratifiedSketch")  # all that differs between formats

Arrays = dict[str, NDArray[Any]]


def save(thing: object, path: str | os.PathLike[str]) -> None:
    """Write a fitted model or a sketch to a file that `load` reads, in this version or later.

    The file takes the place of `path` only once it is complete, and only of a file of its own
    kind. A sketch is saved without the sums, texts and numbers that rest on fewer than 10 rows.

    Examples
    --------
    >>> import tempfile
    >>> from bochner.kernels import Matern
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(Matern(2.0), f"{folder}/kernel.npz")
    ...     load(f"{folder}/kernel.npz")
    Matern(bandwidth=2.0, nu=1.5)
    """
    arrays: Arrays = {}
    header = {"bochner_format": FORMAT, "content": _encode_object(_disclosed(thing), arrays)}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with replacing(path) as stream:
        np.savez(stream, **arrays)  # type: ignore[arg-type]


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. The file is only data: nothing in it is run."""
    name = repr(os.fspath(path))
    with open(path, "rb") as stream:
        try:
            arrays = _read_arrays(stream)
            header = json.loads(arrays["header"].tobytes())
            if header["bochner_format"] > FORMAT:
                raise _TooNew(f"has format {header['bochner_format']}, and we read up to {FORMAT}")
            return _decode(header["content"], arrays, header["bochner_format"])
        except _TooNew as error:
            raise InputError(f"{name} {error}. Upgrade to a newer Bochner to load it.") from None
        except ImportError:
            raise
        except Exception as error:  # damage shows as nearly any error of zipfile, NumPy or json
            raise InputError(
                f"{name} is damaged, or was not written by Bochner. Save or copy it again."
            ) from error


def _disclosed(thing: object) -> object:
    if type(thing).__name__ not in _SKETCHES:
        return thing
    from bochner.sketches.disclosure import protected

    return protected(thing)  # type: ignore[arg-type]


class _TooNew(Exception):
    pass


def _read_arrays(stream: BinaryIO) -> Arrays:
    """Read every member to its end, which is when its checksum is tested."""
    arrays = {}
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            if member.compress_type != zipfile.ZIP_STORED:  # it could expand without limit
                raise ValueError("A member is compressed.")
            with archive.open(member) as file:
                arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(file)
                if file.read(1):
                    raise ValueError("A member is longer than its array.")
    return arrays


def _encode(value: Any, arrays: Arrays) -> Any:
    """Return `value` as JSON data, and put its arrays in `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[key := str(len(arrays))] = value
        return {"array": key}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, Mapping):
        return {"dict": _encode([list(pair) for pair in value.items()], arrays)}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # what it drew is saved
    return _encode_object(value, arrays)


def _encode_object(thing: Any, arrays: Arrays) -> dict[str, Any]:
    """A dataclass is its fields. An estimator is its parameters and its fitted attributes."""
    name = type(thing).__name__
    if type(thing).__module__ != f"bochner.{_TYPES.get(name)}":
        raise InputError(
            f"A {name} cannot be saved: files hold only Bochner's models, sketches and kernels. "
            "For anything else, use pickle."
        )
    if is_dataclass(thing):
        parts = {"fields": {f.name: getattr(thing, f.name) for f in fields(thing) if f.init}}
    else:
        fitted = {key: value for key, value in vars(thing).items() if key.endswith("_")}
        if not fitted:
            raise InputError(f"This {name} is not fitted. Call `fit` before `save`.")
        given, rows = thing.get_params(deep=False), getattr(thing, "_not_saved", ())
        parts = {"fields": {k: v for k, v in given.items() if k not in rows}, "fitted": fitted}
    encoded = {part: {k: _encode(v, arrays) for k, v in d.items()} for part, d in parts.items()}
    return {"type": name, **encoded}


def _decode(data: Any, arrays: Arrays, version: int) -> Any:
    decode = partial(_decode, arrays=arrays, version=version)
    match data:
        case list():
            return [*map(decode, data)]
        case {"array": key}:
            return arrays[key]
        case {"tuple": items}:
            return tuple(decode(items))
        case {"dict": pairs}:
            return dict(decode(pairs))
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
        case {"type": name, "fields": given}:
            if name not in _TYPES:
                raise _TooNew(f"holds a {name!r}, which this version does not know")
            kind = getattr(import_module(f"bochner.{_TYPES[name]}"), name)
            if version < FORMAT and name in _SKETCHES:
                kind = import_module("bochner.sketches.migration").MIGRATIONS[name]
            thing = kind(**{key: decode(value) for key, value in given.items()})
            for key, value in data.get("fitted", {}).items():
                if not key.endswith("_"):
                    raise ValueError(f"{key!r} is no fitted attribute.")
                vars(thing)[key] = decode(value)
            return thing
        case dict():
            raise ValueError("Unknown entry.")
    return data
