"""How long rows stay correlated with their neighbours."""

import numpy as np

from bochner.data.columns import Labels, is_missing, quantiles
from bochner.data.table import Table

NOTICEABLE = 2.0  # an autocorrelation time that halves the effective sample size
_ROWS = 20_000


def autocorrelation_time(table: Table) -> tuple[float, str]:
    """Return the longest autocorrelation time among the columns, in rows, and that column.

    It is 1 + 2·Σ ρ(lag), summed until ρ is lost in its sampling error, so 1 for independent rows.
    """
    longest = 1.0, table.names[0]
    for name, column in table.take(slice(_ROWS)).columns.items():
        present = column[~is_missing(column)]
        if isinstance(present, Labels):  # codes rise as levels first appear, so scramble them
            present = np.random.default_rng(0).permutation(len(present.levels))[present.codes]
        values = present.astype(np.float64)
        if (n := len(values)) < 20:
            continue
        # Winsorised, so that two outliers side by side do not pass for correlation.
        low, high = quantiles(values[:2000], [0.01, 0.99])
        series = np.clip(values, low, high) if high > low else values
        series = series - series.mean()
        products = series[1:] * series[:-1]
        # Every column is tested, so lag 1 must be 5 standard errors, and 4 robust ones, from 0.
        # The second error is the larger where two rare rows happen to be neighbours.
        if not products.sum() > max(5 / n**0.5 * (series @ series), 4 * np.linalg.norm(products)):
            continue
        covariances = np.fft.irfft(np.abs(np.fft.rfft(series, 2 * n)) ** 2)[:n]
        rho = covariances[1:] / covariances[0]
        longest = max(longest, (1 + 2 * float(rho[: np.argmax(rho < n**-0.5)].sum()), name))
    return longest
