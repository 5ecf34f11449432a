"""What a change in the data costs a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from math import isnan
from textwrap import fill
from typing import TYPE_CHECKING, Any

from bochner._errors import InputError
from bochner._text import as_printed, format_table, one_line
from bochner.results.plain import plain
from bochner.results.units import digits_of, number, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAMES = {"accuracy": "Accuracy", "auc": "AUC", "f1": "F1", "rmse": "RMSE", "mae": "MAE"}
_CAUSES = {
    "none": "No change was found in the model's inputs or scores.",
    "population": "The population has moved. The estimate assumes that like rows fare alike.",
    "measurement": "A measurement has changed. The estimate replays that on the reference.",
    "unclear": "It is unclear whether the population or a measurement has changed.",
}
_PRINTED_COLUMNS, _PRINTED_PERIODS = 10, 20


@dataclass(frozen=True)
class ColumnImpact:
    """What happened to a column, in words, its `cause`, and the `change` in the metric from it."""

    column: str
    cause: str
    change: float
    description: str


@dataclass(frozen=True)
class Realized:
    """The metric on the new rows that have labels, and its change from the reference in two parts.

    Attributes
    ----------
    value, n_rows
        The metric, and the rows behind it.
    inputs
        The change that those rows' inputs let one expect.
    relation, relation_interval
        The rest, from a changed relation of the inputs to the outcome. If its interval holds 0, it
        may be chance.
    """

    value: float
    n_rows: int
    inputs: float
    relation: float
    relation_interval: tuple[float, float]


@dataclass(frozen=True)
class Impact:
    """A model's metric on the reference, and as expected on new rows.

    Attributes
    ----------
    metric : str
        "accuracy", "auc", "f1", "rmse" or "mae".
    reference, estimate : float
        Its value on the reference, and on the new rows. Their labels play no part in the estimate.
    interval : (float, float)
        Holds the value that those rows' labels will give, with the chance `level`.
    cause : str
        "population", "measurement", "unclear" or "none". If both changed, it is "measurement".
    by_column : dict
        Each column's part in the change of the metric, the costliest first.
    changes : list of ColumnImpact
        The columns that changed, in that order.
    realized : Realized or None
        What the new rows' labels show, if some have come.
    periods : list of Impact
        One for each period, with its `name`. The whole is then their mean, weighted by rows.
    """

    metric: str
    reference: float
    estimate: float
    interval: tuple[float, float]
    cause: str
    by_column: dict[str, float]
    changes: Sequence[ColumnImpact]
    n_rows: int
    level: float
    realized: Realized | None = None
    name: str = ""
    periods: Sequence["Impact"] = field(default=(), repr=False)
    notes: Sequence[str] = ()

    _repr_pretty_ = as_printed

    def loss(self, value: float) -> float:
        """Return how much worse than the reference a value of the metric is."""
        return (value - self.reference) * (1 if self.metric in ("rmse", "mae") else -1)

    def drops(self, max_drop: float = 0.0) -> bool:
        """Say whether the model is worse by over `max_drop`, and more than chance explains.

        Labels count where they have come. By period, the latest one is judged.
        """
        if not max_drop >= 0:
            raise InputError(f"`max_drop` must be 0 or more; got {max_drop!r}.")
        if self.periods:
            return self.periods[-1].drops(max_drop)
        ends = [*map(self.loss, self.interval)]
        expected = self.cause != "none" and (max if self.cause == "unclear" else min)(ends) > 0
        if (real := self.realized) is None:
            return expected and self.loss(self.estimate) > max_drop
        beyond = all(self.loss(self.reference + end) > 0 for end in real.relation_interval)
        value = real.value if real.n_rows == self.n_rows else self.estimate + real.relation * beyond
        return (expected or beyond) and self.loss(value) > max_drop

    def _number(self, value: float) -> str:
        if isnan(value):
            return "undefined"
        if self.metric not in ("rmse", "mae"):
            return f"{value:.3f}"
        return number(value, digits_of(value, self.reference, 3))

    def _signed(self, change: float) -> str:
        digits = len(self._number(self.reference).partition(".")[2])
        return (
            f"{round(change, digits) + 0.0:+,.{digits}f}"
            if abs(change) < 1e12
            else f"{change:+.3g}"
        )

    @property
    def headline(self) -> str:
        low, high = map(self._number, self.interval)
        return (
            f"{NAMES[self.metric]} is expected to be {self._number(self.estimate)} "
            f"({percent(self.level)} interval {low} to {high}) on {self.n_rows:,} new rows. "
            f"On the reference it is {self._number(self.reference)}."
        )

    @property
    def _on_labels(self) -> str:
        if (real := self.realized) is None:
            return ""
        low, high = real.relation_interval
        return (
            f"On the {real.n_rows:,} rows with labels it is {self._number(real.value)}. Of that "
            f"change, {self._signed(real.inputs)} comes from the inputs, and "
            f"{self._signed(real.relation)} ({self._signed(low)} to {self._signed(high)}) from "
            f"their relation to the outcome{', or from chance' * (low <= 0 <= high)}."
        )

    def __str__(self) -> str:
        parts = [fill(f"{self.headline} {_CAUSES[self.cause]}", 100), fill(self._on_labels, 100)]
        if self.changes:
            rows = [
                [c.column, self._signed(c.change), c.cause, c.description] for c in self.changes
            ]
            parts.append(
                format_table(["column", self.metric, "cause", "what"], rows, _PRINTED_COLUMNS)
            )
        if self.periods:
            parts.append(self._table_of_periods())
        parts += [fill(one_line(f"Note: {note}"), 100) for note in self.notes]
        return "\n\n".join(filter(None, parts))

    def _table_of_periods(self) -> str:
        """Of many periods, the worst ones and the latest."""
        *earlier, last = range(len(self.periods))
        worst = sorted(earlier, key=lambda i: -self.loss(self.periods[i].estimate))
        labelled, rows = any(each.realized for each in self.periods), []
        for each in (self.periods[i] for i in sorted([*worst[: _PRINTED_PERIODS - 1], last])):
            real = [self._number(each.realized.value) if each.realized else ""] * labelled
            ends = " to ".join(map(self._number, each.interval))
            estimate = self._number(each.estimate)
            rows.append(
                [
                    each.name,
                    f"{each.n_rows:,}",
                    estimate,
                    ends,
                    *real,
                    each.cause,
                    each._costliest or "",
                ]
            )
        header = [
            "period",
            "rows",
            "estimate",
            "interval",
            *["realized"] * labelled,
            "cause",
            "costliest",
        ]
        more = len(self.periods) - len(rows)
        return format_table(header, rows) + f"\nand {more:,} better one(s)." * bool(more)

    @property
    def _costliest(self) -> str | None:
        """The column that costs most, if that shows in the printed digits."""
        first = self.changes[0] if self.changes else None
        matters = first and self.loss(self.reference + first.change) > 0.001 * abs(self.reference)
        return first.column if first and matters else None

    def columns(self) -> dict[str, list[Any]]:
        """Return a list for each field, with an entry for each period, or one for all rows."""
        rows = [
            {
                "period": each.name,
                "n_rows": each.n_rows,
                "reference": each.reference,
                "estimate": each.estimate,
                "low": each.interval[0],
                "high": each.interval[1],
                "cause": each.cause,
                "costliest": each._costliest,
                "realized": each.realized and each.realized.value,
                "inputs": each.realized and each.realized.inputs,
                "relation": each.realized and each.realized.relation,
            }
            for each in self.periods or [self]
        ]
        return {name: [row[name] for row in rows] for name in rows[0]}

    def to_pandas(self) -> Any:
        """Return a pandas frame with a row for each period."""
        return import_module("pandas").DataFrame(self.columns()).astype(_TYPES)

    def to_polars(self) -> Any:
        """Return a Polars frame with a row for each period."""
        types = _TYPES | {"costliest": str}
        return import_module("polars").DataFrame(self.columns(), schema_overrides=types)

    def to_dict(self) -> dict[str, Any]:
        """Return the result in types that JSON can hold."""
        return dict(plain(self))

    def plot(self) -> "Figure":
        """Draw the estimate, by period if there are any, beside what each column costs."""
        from bochner.report.impact import plot_impact

        return plot_impact(self)


_TYPES = dict.fromkeys(("realized", "inputs", "relation"), float)
