"""Words for what a learned frequency found: a rule among three columns, or a combination."""

import numpy as np

from bochner._arrays import Floats
from bochner._errors import listing
from bochner.comparison.evidence import Evidence
from bochner.data.table import spread_rows
from bochner.results.finding import Finding

_MOST = 5
_ROWS = 20_000


def involved(block: Floats, variance: float = np.inf) -> np.ndarray:
    """Return the encoded columns that hold nine tenths of some frequencies, largest first.

    Where large terms cancel, the `variance` along the frequency is small, and small terms matter.
    Those left out then hold at most a tenth of that.
    """
    squares = np.sum(block**2, axis=0)
    if np.linalg.matrix_rank(block) > 1:
        return np.flatnonzero(squares)
    order = np.argsort(-squares)
    needed = squares.sum() - 0.1 * min(squares.sum(), variance)
    return order[: 1 + np.searchsorted(squares[order].cumsum(), needed)]


def describe_learned(evidence: Evidence, block: Floats) -> Finding:
    assert evidence.rows is not None
    encoding, design = evidence.features.encoding, evidence.rows.design
    x = evidence.rows.encoded(rows := spread_rows(len(design.sample), _ROWS))
    chosen = involved(block, float(np.var(np.where(np.abs(x) < 1e99, x, 0) @ block[0])))
    labels = [*map(repr, encoding.numeric)]
    labels += [f"[{n!r} is {v!r}]" for n, levels in encoding.levels.items() for v in levels]
    columns = tuple(dict.fromkeys(encoding.owners[j] for j in chosen[:_MOST]))
    complete = (np.abs(x := x[:, chosen]) < 1e99).all(axis=1)
    x, rows, weights = x[complete].clip(-10, 10), rows[complete], design.balanced()
    sides = [
        (x[own], None if weights is None else weights[rows][own])
        for own in (design.sample[rows] == j for j in (0, 1))
    ]
    if np.linalg.matrix_rank(block) > 1:
        a, b = (np.average(_standard(x, w)[0].prod(axis=1), weights=w) for x, w in sides)
        text = (
            f"{listing(columns)} are tied together in another way: the mean product of their "
            f"standard scores is {a:z.2f} in A and {b:z.2f} in B"
        )
        return Finding(columns, "interaction", float(b - a), text)

    along = block[0, chosen] / np.linalg.norm(block[0, chosen]) * np.sign(block[0, chosen[0]])
    moments = []
    for x, w in sides:
        scores, mean, sd = _standard(x @ along, w)
        moments.append((mean, sd, np.average(scores**3, weights=w)))
    terms = " ".join(f"{along[i]:+.2f} {labels[j]}" for i, j in enumerate(chosen[:_MOST]))
    more = f" and {len(chosen) - _MOST:,} smaller terms" * (len(chosen) > _MOST)
    in_a, in_b = ("{:z.2f}, {:z.2f} and {:z.2f}".format(*each) for each in moments)
    text = (
        f"A combination of standardised columns differs: {terms}{more}. Its mean, sd and skewness "
        f"are {in_a} in A, and {in_b} in B"
    )
    return Finding(
        columns, "combination", float((moments[1][0] - moments[0][0]) / (moments[0][1] or 1)), text
    )


def _standard(x: Floats, weights: Floats | None) -> tuple[Floats, Floats, Floats]:
    mean = np.average(x, 0, weights)
    sd = np.average((x - mean) ** 2, 0, weights) ** 0.5
    return (x - mean) / np.maximum(sd, 1e-12), mean, sd
