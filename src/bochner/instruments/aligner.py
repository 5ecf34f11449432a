"""Mapping the rows of one instrument or batch onto those of a reference."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bochner._compute.engine import Engine
from bochner._errors import DataWarning, InputError, check_choice, listing
from bochner._text import format_table
from bochner.data.columns import Labels
from bochner.data.fitted import match_fitted
from bochner.data.table import Names, Table, as_table, pick
from bochner.inference.options import DesignOptions
from bochner.instruments import mixing
from bochner.instruments.effects import by_spreads, fit_affine
from bochner.instruments.rewriting import with_columns
from bochner.instruments.sides import Pooled
from bochner.two_sample.samples import Samples

MAX_MIXED = 2_000
_FEWEST_ROWS = 3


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
    paired
        True if row i of both samples is the same specimen, or the column(s) of their keys.
    columns, exclude
        The columns to align, or to leave as they are. By default they are all measurements that
        both samples have. Categories, identifiers, times and columns of one or two values stay.

    Attributes
    ----------
    columns_, offset_, gain_
        The columns that are aligned. Before mixing, each reads as offset + gain × the reference.
    by_phases_
        For each column, whether its gain came from the phases.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> reference, signal = rng.exponential(size=(2, 5000, 1))
    >>> source = 3 + 2 * signal + rng.normal(size=signal.shape)
    >>> aligner = Aligner().fit(source, reference)
    >>> aligner.gain_.round(), aligner.transform([[7.0]]).round()
    (array([2.]), array([[2.]]))
    """

    def __init__(
        self,
        method: str = "affine",
        *,
        paired: bool | Names = False,
        columns: Names = None,
        exclude: Names = None,
    ) -> None:
        self.method, self.paired, self.columns, self.exclude = method, paired, columns, exclude

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the map from the source, `X`, onto the reference, `y`. Cells may be missing."""
        check_choice("method", self.method, ("affine", "linear"))
        if y is None:
            raise InputError("An Aligner needs two samples: fit(source, reference).")
        data, options = {"the reference": y, "the source": X}, DesignOptions(paired=self.paired)
        samples = Samples.of_samples(data, options, columns=self.columns, exclude=self.exclude)
        reference, source = samples.tables.values()
        names = [name for name in samples.columns if _can_align(name, reference, source)]
        if not names or (self.columns is not None and len(names) < len(samples.columns)):
            raise InputError(
                f"Cannot align {listing(n for n in samples.columns if n not in names)}: that takes "
                f"numbers with at least {_FEWEST_ROWS} different values in each sample."
            )
        for note in samples.notes:
            warnings.warn(note, DataWarning, stacklevel=2)

        pooled = Pooled.of(samples.design, samples.design.deal(np.random.default_rng(0)), Engine())
        fit = fit_affine if self.method == "affine" else by_spreads
        maps = [fit(pooled.sides(np.asarray(reference[n]), np.asarray(source[n]))) for n in names]
        self.columns_ = tuple(names)
        self.source_columns_ = as_table(X, "X", exclude=self.exclude, columns=self.columns).names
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
        return self

    def transform(self, X: Any) -> Any:
        """Return rows of the source as the reference would have read them, in their own type.

        Other columns, the index and missing cells stay as they are.
        """
        check_is_fitted(self)
        table = as_table(X, "X", columns=self.columns_ if self.named_ else None)
        layout = Table(dict.fromkeys(self.columns_, np.zeros(1)), 1, self.named_)
        own = match_fitted(table, layout, "`X`", "the aligner", positions=self.source_columns_)
        values = self._scaled(own)
        if mix := self.mixing_:
            z = mixing.filled((values - mix["center"]) / mix["scale"], mix["covariance"])
            values = np.where(
                np.isnan(values), np.nan, mix["center"] + mix["scale"] * (z @ mix["matrix"])
            )
        by_name = table.named and self.named_
        names = (
            pick(table.names, name)[0] if by_name else table.names[self.source_columns_.index(name)]
            for name in self.columns_
        )
        return with_columns(X, table, dict(zip(names, values.T, strict=True)))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        check_is_fitted(self)
        return np.array(self.source_columns_ if input_features is None else input_features, object)

    def __str__(self) -> str:
        if not hasattr(self, "columns_"):
            return repr(self)
        parts = zip(self.columns_, self.offset_, self.gain_, self.by_phases_, strict=True)
        rows = [(n, f"{a:.4g}", f"{g:.4g}", "phases" if p else "spreads") for n, a, g, p in parts]
        table = format_table(("column", "offset", "gain", "gain from"), rows, most=12)
        mixed = ", before mixing" * bool(self.mixing_)
        return f"The source reads as offset + gain × the reference{mixed}:\n\n{table}"

    def _scaled(self, table: Table) -> NDArray[Any]:
        return (_matrix(table, self.columns_) - self.offset_) / self.gain_

    def _fit_mixing(self, samples: Samples) -> None:
        if len(self.columns_) > MAX_MIXED:
            raise InputError(
                f"'linear' mixes up to {MAX_MIXED:,} columns; there are {len(self.columns_):,}."
            )
        first, second = samples.tables.values()
        reference, source = _matrix(first, self.columns_), self._scaled(second)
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


def _can_align(name: str, *tables: Table) -> bool:
    columns = [table[name] for table in tables]
    if tables[0].about(name).unit or any(isinstance(column, Labels) for column in columns):
        return False
    return all(len(np.unique(c[np.isfinite(c)])) >= _FEWEST_ROWS for c in map(np.asarray, columns))


def _matrix(table: Table, names: tuple[str, ...]) -> NDArray[Any]:
    values = np.column_stack([np.asarray(table[name], np.float64) for name in names])
    return np.where(np.isfinite(values), values, np.nan)
