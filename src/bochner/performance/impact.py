"""`impact`: a model's expected metric on new rows, as a whole or period by period."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from bochner._arrays import Indices
from bochner._errors import InputError, check_choice, check_level
from bochner._random import Seed, seeded
from bochner.data.table import Names, spread_rows
from bochner.performance.estimation import Estimation, Expected
from bochner.performance.metrics import METRICS
from bochner.performance.reading import FEWEST_NEW, MOST_ROWS, Evaluation, Request, read_evaluation
from bochner.results.impact import ColumnImpact, Impact, Realized
from bochner.results.units import percent
from bochner.sketches.clock import Clock, time_name

MAX_PERIODS = 1_000
_TOLD = 0.1  # of the rows: a misfit of the scores that is worth a note
_BY_WEIGHT = "none", "population", "unclear", "measurement"  # the whole takes its periods' last


def impact(
    reference: Any,
    new: Any,
    *,
    target: Any,
    model: Any = None,
    score: Names = None,
    metric: str | None = None,
    positive: Any = None,
    threshold: float | None = None,
    columns: Names = None,
    exclude: Names = None,
    time: Any = None,
    every: str | int | None = None,
    zone: str | None = None,
    level: float = 0.95,
    rng: Seed = 0,
) -> Impact:
    """Estimate a model's accuracy, AUC, F1, RMSE or MAE on rows that have no labels yet.

    A moved population is allowed for by reweighting the reference. A changed measurement is
    replayed on it, and the model scores it again. A change in the relation of the inputs to the
    outcome shows only once labels have come. It takes about a second for 10 columns.

    Parameters
    ----------
    reference, new : table or path
        Labelled rows that the model was *not* trained on, and the rows to judge it on.
    target : str or array
        The column of labels, or the reference's labels. `new` may have the column, with blanks.
    model : estimator or function, optional
        Its `predict`, and `predict_proba` or `decision_function`, get the columns in its
        `feature_names_in_`, or else `columns`, or else all but `target` and `time`.
    score : str or list of str, optional
        In place of `model`, the column with its probabilities, scores or predictions. For several
        classes, a column for each, in the order of their names.
    metric : {"accuracy", "auc", "f1", "rmse", "mae"}, optional
        By default accuracy for classes, and RMSE for numbers.
    positive : optional
        The positive one of two classes: by default the model's last, or the one with higher scores.
    threshold : float, optional
        The score from which a row is predicted positive: by default 0.5, or as `predict` decides.
    columns, exclude : str or list of str, optional
        The columns to search for changes, at most 200.
    time, every, zone : optional
        Cut `new` into periods, as in `monitor`: `every` is "hour", "day", "week", "month" or a
        number of rows.
    level : float, default 0.95
        Of the intervals.
    rng : int or Generator, default 0
        Seed of the random draws.

    Returns
    -------
    Impact

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> size = rng.normal(size=4000)
    >>> x, z = size + 0.3 * rng.normal(size=(2, 4000))
    >>> old = {"x": x[:2000], "z": z[:2000], "large": size[:2000] > 0}
    >>> new = {"x": x[2000:] + 0.8, "z": z[2000:]}
    >>> result = impact(old, new, target="large", model=lambda rows: rows["x"] > 0)
    >>> result.cause, round(result.reference, 1), round(result.estimate, 1)
    ('measurement', 0.9, 0.7)
    """
    if metric is not None:
        check_choice("metric", metric := str(metric).lower(), METRICS)
    check_level(level)
    time = time_name(time, new)
    request = Request(target, model, score, metric, positive, threshold, columns, exclude, time)
    job = read_evaluation(reference, new, request, seeded(rng)[0])
    notes = [*job.notes, *_on_reference(job)]
    if time is None and every is None and zone is None:
        whole, *_ = _judged(job, np.arange(len(job.new)), level)
    else:
        periods = _periods(job, Clock.of(time, every, zone, job.new, "`new`"), notes)
        whole = _pooled(job, [_judged(job, rows, level, name) for name, rows in periods])
    return replace(whole, notes=[*notes, *whole.notes])


def _on_reference(job: Evaluation) -> Iterator[str]:
    if not job.variables:
        yield (
            "There is no column but the scores, so a changed measurement cannot be told from a "
            "moved population. The estimate and its interval hold only for the latter."
        )
    if job.baseline == job.reference.metric.of_classes:
        yield "The model is perfect on the reference. If it was trained on those rows, use others."


def _periods(job: Evaluation, clock: Clock, notes: list[str]) -> list[tuple[str, Indices]]:
    clock.span(job.new, "`new`")  # which refuses to count off rows that are out of order
    cut = clock.cut(job.new, "`new`", 0)
    keys, sizes = np.unique(cut.keys, return_counts=True)
    if not len(keys):
        raise InputError(f"Column {clock.time!r} of `new` is empty, so it has no periods.")
    if len(keys) > MAX_PERIODS:
        raise InputError(
            f"{len(keys):,} periods are over the limit of {MAX_PERIODS:,}. Choose a longer `every`."
        )
    rows = np.split(
        np.flatnonzero(cut.known)[np.argsort(cut.keys, kind="stable")], np.cumsum(sizes)
    )
    periods = [
        (clock.name(k), own)
        for k, own in zip(keys.tolist(), rows, strict=False)
        if len(own) >= FEWEST_NEW
    ]
    if not periods:
        raise InputError(f"No {clock.word} has {FEWEST_NEW} rows. Choose a longer `every`.")
    if n_left := len(job.new) - sum(len(own) for _, own in periods):
        notes.append(
            f"Left out: {n_left:,} row(s) with no time, or in a period of under {FEWEST_NEW} rows."
        )
    return periods


Judged = tuple[Impact, Expected, Expected | None]
"""A result, the draws behind its estimate, and those for its rows that have labels."""


def _judged(job: Evaluation, rows: Indices, level: float, name: str = "") -> Judged:
    some = rows[spread_rows(len(rows), MOST_ROWS)]
    variables = [each._replace(new=each.new[some]) for each in job.variables]
    estimation = Estimation(job.reference, variables, job.predictions.take(some))
    labelled, real, on_labels = rows[~np.isnan(job.truth[rows])], None, None
    if len(labelled) >= FEWEST_NEW:
        few = labelled[spread_rows(len(labelled), MOST_ROWS)]
        on_labels = (
            estimation.whole
            if len(labelled) == len(rows)
            else estimation.expected(job.predictions.take(few))
        )
        value = job.reference.metric(job.truth[labelled], job.predictions.take(labelled))
        real = _realized(job, value, len(labelled), on_labels, level)
    result = _result(
        job, estimation.whole, estimation.cause, estimation.changes(), len(rows), level
    )
    notes = [
        f"The scores{f' of {name}' * bool(name)} have moved in a way that the columns do not "
        f"explain, in {percent(estimation.unexplained)} of the rows or more. If the model or an "
        "input that is not here has changed, the estimate and its interval may be wrong."
    ] * (estimation.unexplained > _TOLD and bool(variables))
    return replace(result, realized=real, name=name, notes=notes), estimation.whole, on_labels


def _realized(
    job: Evaluation, value: float, n_rows: int, expected: Expected, level: float
) -> Realized:
    low, high = expected.interval(ndtri((1 + level) / 2))
    relation = value - expected.value
    return Realized(
        value, n_rows, expected.value - job.baseline, relation, (value - high, value - low)
    )


def _result(
    job: Evaluation,
    expected: Expected,
    cause: str,
    changes: Sequence[ColumnImpact],
    n_rows: int,
    level: float,
) -> Impact:
    of_classes = job.reference.metric.of_classes
    low, high = np.clip(
        expected.interval(ndtri((1 + level) / 2)), 0, 1 if of_classes else None
    ).tolist()
    sign, prices = (
        1 if of_classes else -1,
        dict.fromkeys((v.name for v in job.variables if v.is_input), 0.0),
    )
    prices |= {each.column: each.change for each in changes}
    by_column = dict(sorted(prices.items(), key=lambda item: sign * item[1]))
    changes = sorted(changes, key=lambda each: sign * each.change)
    return Impact(
        job.metric,
        job.baseline,
        expected.value,
        (low, high),
        cause,
        by_column,
        changes,
        n_rows,
        level,
    )


def _pooled(job: Evaluation, judged: Sequence[Judged]) -> Impact:
    """Average the periods. A column is described as in the period where it mattered most."""
    periods, level = [each for each, *_ in judged], judged[0][0].level
    n_rows = sum(each.n_rows for each in periods)
    by_size = sorted((c for each in periods for c in each.changes), key=lambda c: abs(c.change))
    changes = [
        replace(largest, change=sum(p.by_column.get(name, 0) * p.n_rows for p in periods) / n_rows)
        for name, largest in {c.column: c for c in by_size}.items()
    ]
    expected = Expected.pooled([(each, p.n_rows) for p, each, _ in judged])
    cause = max((each.cause for each in periods), key=_BY_WEIGHT.index)
    whole, real = _result(job, expected, cause, changes, n_rows, level), None
    if labelled := [
        (p.realized, each) for p, _, each in judged if p.realized and each and p.realized.value >= 0
    ]:
        sizes = [own.n_rows for own, _ in labelled]
        value = float(np.average([own.value for own, _ in labelled], weights=sizes))
        on_labels = Expected.pooled([(each, own.n_rows) for own, each in labelled])
        real = _realized(job, value, sum(sizes), on_labels, level)
    return replace(
        whole, realized=real, periods=periods, notes=[n for p in periods for n in p.notes][-1:]
    )
