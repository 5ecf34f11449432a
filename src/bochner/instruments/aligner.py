"""Mapping the rows of one instrument or batch onto those of a reference."""

import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bochner._compute.engine import Engine
from bochner._errors import DataWarning, InputError, check_choice, listing
from bochner._text import format_table
from bochner.data.columns import Labels
from bochner.data.encoding import center_and_scale
from bochner.data.fitted import match_fitted
from bochner.data.frames import split
from bochner.data.table import Names, Table, as_table, pick
from bochner.design.options import DesignOptions
from bochner.design.problem import Problem
from bochner.instruments import mixing
from bochner.instruments.effects import by_spreads, fit_affine
from bochner.instruments.rewriting import as_frame, with_columns
from bochner.instruments.sides import Pooled

MAX_MIXED = 2_000
_FEWEST_ROWS = 3
# Of shares, percentages, amounts, correlations and debts.
_RANGES = ((0, 1), (0, 100), (0, np.inf), (-1, 1), (-np.inf, 0))
_MARGIN = 0.1  # in sds: the most by which a clipped value stays inside a bound


class Aligner(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Learn a map from a source instrument or batch onto a reference, and apply it to new rows.

    Fit it on material that is the same in both, such as controls. **Whatever truly differs between
    the two samples is removed as well.** `print` it for the map.

    Parameters
    ----------
    method
        "affine" gives each column an offset and a gain. The gain comes from the phases, so that
        noise does not bias it. Where those cannot tell, it comes from the standard deviations, with
        a warning. "linear" also mixes the columns: so that their covariances agree or, for paired
        rows, by ridge regression.
    reference
        The rows to align onto, for use in a `Pipeline`, whose `y` holds labels and is then passed
        over. Without it, call `fit(source, reference)`. `save` does not store these rows.
    paired
        True if row i of both samples is the same specimen, or the column(s) of their keys.
    columns, exclude
        The columns to align, or to leave as they are. By default they are all measurements that
        both samples have. Categories, identifiers, times and columns of one or two values stay.
    clip
        Whether to keep values within a bound that both samples respect: 0, the ends of [0, 1],
        [0, 100] or [−1, 1] if the values come near those, or an extreme value that they share. A
        value that was outside the bound already is not clipped.

    Attributes
    ----------
    columns_, offset_, gain_
        The columns that are aligned. Before mixing, each reads as offset + gain × the reference.
    by_phases_
        For each column, whether its gain came from the phases.
    bounds_, limits_
        Shape (2, columns): each one's lower and upper bound, and the values at which it is clipped.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> reference, signal = rng.exponential(size=(2, 5000, 1))
    >>> source = 3 + 2 * signal + rng.normal(size=signal.shape)
    >>> aligner = Aligner().fit(source, reference)
    >>> aligner.gain_.round(), aligner.transform([[7.0]]).round()
    (array([2.]), array([[2.]]))
    """

    _not_saved = ("reference",)

    def __init__(
        self,
        method: str = "affine",
        *,
        reference: Any = None,
        paired: bool | Names = False,
        columns: Names = None,
        exclude: Names = None,
        clip: bool = True,
    ) -> None:
        self.method, self.reference, self.paired = method, reference, paired
        self.columns, self.exclude, self.clip = columns, exclude, clip

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the map from the source, `X`, onto `reference` or `y`. Cells may be missing."""
        check_choice("method", self.method, ("affine", "linear"))
        if self.reference is None and (y is None or _are_labels(y, X)):
            raise InputError(
                "An Aligner needs two samples with the same columns: fit(source, reference). In a "
                "Pipeline, where `y` holds labels, give Aligner(reference=...)."
            )
        goal = y if self.reference is None else self.reference
        data, options = (
            {"the reference": goal, "the source": X},
            DesignOptions(False, paired=self.paired),
        )
        samples = Problem.of_samples(data, options, columns=self.columns, exclude=self.exclude)
        reference, source = samples.tables.values()
        names = [name for name in samples.columns if _can_align(name, reference, source)]
        if not names or (self.columns is not None and len(names) < len(samples.columns)):
            raise InputError(
                f"Cannot align {listing(n for n in samples.columns if n not in names)}: that takes "
                f"numbers with at least {_FEWEST_ROWS} different values in each sample."
            )
        for note in samples.notes:
            warnings.warn(note, DataWarning, stacklevel=2)

        pooled = Pooled.of(
            samples.design, samples.design.assign(np.random.default_rng(0)), Engine()
        )
        fit = fit_affine if self.method == "affine" else by_spreads
        maps = [fit(pooled.sides(np.asarray(reference[n]), np.asarray(source[n]))) for n in names]
        self.columns_ = tuple(names)
        self.source_columns_ = as_table(X, "X", exclude=self.exclude, columns=self.columns).names
        own = X.names if isinstance(X, Table) else (str(name) for name, _ in split(X, "X").columns)
        self.input_columns_ = tuple(own)  # in which a vector is one column
        self.named_ = samples.whole["the source"].named
        self.offset_ = np.array([each.offset.value for each in maps])
        self.gain_ = np.array([each.gain for each in maps])
        self.by_phases_ = np.array([each.phases is not None for each in maps])
        self.mixing_: dict[str, NDArray[Any]] = {}
        if self.method == "linear":
            self._fit_mixing(samples)
        elif unsure := [name for name, each in zip(names, maps, strict=True) if not each.phases]:
            warnings.warn(
                f"Phases cannot tell the gain of {listing(unsure, 5)}, which takes enough rows of "
                "one skewed signal. It was taken from the spreads, so extra noise biases it.",
                DataWarning,
                stacklevel=2,
            )
        parts = (_matrix(reference, self.columns_), _matrix(source, self.columns_))
        found = map(_bounds, parts[0].T, parts[1].T, (mapped := self._mapped(parts[1])).T)
        self.bounds_, self.limits_ = np.transpose([*found], (1, 2, 0))
        if self.clip and (mix := self.mixing_) and samples.design.partner is None:
            z, limits = ((each - mix["center"]) / mix["scale"] for each in (mapped, self.limits_))
            mix["shift"], mix["stretch"] = mixing.before_clipping(z, *limits)
        return self

    def transform(self, X: Any) -> Any:
        """Return rows of the source as the reference would have read them, in their own type.

        Other columns, the index and missing cells stay as they are.
        """
        check_is_fitted(self)
        table = as_table(X, "X", columns=self.columns_ if self.named_ else None)
        aligned, n_clipped = self._align(table)
        self._warn_clipped(n_clipped)
        rows = with_columns(X, table, aligned)
        own = getattr(self, "_sklearn_output_config", {})
        library = own.get("transform", get_config()["transform_output"])
        return rows if library == "default" else as_frame(rows, library, self.get_feature_names_out)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have `transform` give a frame of "pandas" or "polars", or by "default" its input's type.

        scikit-learn's own wrapper names columns by position, which is wrong in any other order.
        """
        if transform is not None:
            check_choice("transform", transform, ("default", "pandas", "polars"))
            self._sklearn_output_config = {"transform": transform}  # which `clone` copies
        return self

    @property
    def n_features_in_(self) -> int:
        return len(self._input_columns)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if not self.named_:
            raise AttributeError("The Aligner was fitted on columns without names.")
        return np.array(self._input_columns, object)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        return OneToOneFeatureMixin.get_feature_names_out(self, input_features)

    def __str__(self) -> str:
        if not hasattr(self, "columns_"):
            return repr(self)
        parts = zip(self.columns_, self.offset_, self.gain_, self.by_phases_, strict=True)
        rows = [(n, f"{a:.4g}", f"{g:.4g}", "phases" if p else "spreads") for n, a, g, p in parts]
        table = format_table(("column", "offset", "gain", "gain from"), rows, most=12)
        mixed = ", before mixing" * bool(self.mixing_)
        return f"The source reads as offset + gain × the reference{mixed}:\n\n{table}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may be older than some of the parameters."""
        super().__setstate__({"reference": None, "clip": True} | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _input_columns(self) -> tuple[str, ...]:
        return getattr(self, "input_columns_", self.source_columns_)

    def _align(self, table: Table) -> tuple[dict[str, NDArray[Any]], Counter[str]]:
        """Return the aligned columns by their names in `table`, and how many cells were clipped."""
        layout = Table(dict.fromkeys(self.columns_, np.zeros(1)), 1, self.named_)
        own = match_fitted(table, layout, "`X`", "the aligner", positions=self.source_columns_)
        given = np.column_stack([np.asarray(own[name], np.float64) for name in self.columns_])
        values = free = np.where(np.isinf(given), given, self._mapped(_matrix(own, self.columns_)))
        if self.clip and hasattr(self, "bounds_"):  # a map of format 2 has none
            inside = np.isfinite(given) & (self.bounds_[0] <= given) & (given <= self.bounds_[1])
            values = np.where(inside, free.clip(*self.limits_), free)
        by_name = table.named and self.named_
        names = [
            pick(table.names, name)[0] if by_name else table.names[self.source_columns_.index(name)]
            for name in self.columns_
        ]
        n_clipped = (~np.isclose(values, free, 1e-9, 0, equal_nan=True)).sum(axis=0).tolist()
        counts = Counter(dict(zip(names, n_clipped, strict=True)))
        return dict(zip(names, values.T, strict=True)), +counts

    @staticmethod
    def _warn_clipped(counts: Counter[str]) -> None:
        if counts:
            warnings.warn(
                f"{counts.total():,} aligned value(s) of {listing(counts, 5)} were clipped to stay "
                "within a bound, such as 0, that both samples respect. If it is no true bound, "
                "pass clip=False (in a shell, --no-clip).",
                DataWarning,
                stacklevel=3,
            )

    def _mapped(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Undo the offsets and gains, and then mix the columns if that has been fitted."""
        rows = (rows - self.offset_) / self.gain_
        if not (mix := self.mixing_):
            return rows
        z = mixing.filled((rows - mix["center"]) / mix["scale"], mix["covariance"])
        z = z @ mix["matrix"]
        if self.clip and "shift" in mix:
            z = mix["shift"] + mix["stretch"] * z
        return np.where(np.isnan(rows), np.nan, mix["center"] + mix["scale"] * z)

    def _fit_mixing(self, samples: Problem) -> None:
        if len(self.columns_) > MAX_MIXED:
            raise InputError(
                f"'linear' mixes up to {MAX_MIXED:,} columns; there are {len(self.columns_):,}."
            )
        first, second = samples.tables.values()
        reference = _matrix(first, self.columns_)
        source = self._mapped(_matrix(second, self.columns_))
        center, scale = np.nanmean(reference, axis=0), np.nanstd(reference, axis=0)
        reference, source = ((each - center) / scale for each in (reference, source))
        reference, source = (
            mixing.filled(z, mixing.correlations(np.nan_to_num(z))) for z in (reference, source)
        )
        if (partner := samples.design.partner) is None:
            matrix = mixing.by_transport(source, reference)
        else:
            in_reference, in_source = map(np.argsort, samples.by_table(partner))
            matrix = mixing.by_regression(source[in_source], reference[in_reference])
        covariance = mixing.correlations(source)
        self.mixing_ = {
            "center": center,
            "scale": scale,
            "covariance": covariance,
            "matrix": matrix,
        }


def _are_labels(y: Any, x: Any) -> bool:
    """Say whether `y` is one value for each row of a table, and not one of its columns by name."""
    if len(shape := getattr(x, "shape", ())) != 2 or isinstance(y, Table | Mapping):
        return False
    own = np.shape(y) if isinstance(y, list | tuple) else getattr(y, "shape", ())
    return tuple(own) == shape[:1] and getattr(y, "name", None) not in [*getattr(x, "columns", ())]


def _bounds(*columns: NDArray[Any]) -> NDArray[Any]:
    """Return the bounds that a column keeps in the reference and the source, and where to clip it.

    The third column is the source as mapped. Amounts that merely happen to lie under 100 are no
    percentages, so an end other than 0 counts only if the values come within an sd of it.
    """
    reference, source, mapped = (np.array([np.nanmin(c), np.nanmax(c)]) for c in columns)
    sd, both = center_and_scale(columns[0])[1], np.append(reference, source)
    reach, bounds = np.abs([reference, mapped]).max() + sd, np.array([-np.inf, np.inf])
    for low, high in _RANGES:
        if low <= both.min() and both.max() <= high and not reach < high < np.inf:
            bounds = bounds.clip(low, high)
    bounds = np.where(reference == source, reference, bounds)
    # Where the reference stops just short of a bound, so do we: positive amounts stay positive.
    return np.array([bounds, reference.clip(bounds - _MARGIN * sd, bounds + _MARGIN * sd)])


def _can_align(name: str, *tables: Table) -> bool:
    columns = [table[name] for table in tables]
    if tables[0].about(name).unit or any(isinstance(column, Labels) for column in columns):
        return False
    return all(len(np.unique(c[np.isfinite(c)])) >= _FEWEST_ROWS for c in map(np.asarray, columns))


def _matrix(table: Table, names: tuple[str, ...]) -> NDArray[Any]:
    values = np.column_stack([np.asarray(table[name], np.float64) for name in names])
    return np.where(np.isfinite(values), values, np.nan)
