"""Two tables as the samples that are compared, and their rows' covariates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bochner._errors import InputError, listing
from bochner.data.columns import Labels
from bochner.data.encoding import MAX_LEVELS
from bochner.data.samples import match_samples
from bochner.data.table import Names, Table, as_names, as_table, find_all, pick, stack
from bochner.inference.options import DesignOptions, keys_in
from bochner.two_sample.samples import Samples

_MOST_COLUMNS = 1_200  # counting each level


def with_covariates(given: Names, columns: Names, exclude: Names) -> dict[str, Any]:
    """Return a choice of columns that reads the covariates too."""
    if both := pick(as_names(given), exclude):
        raise InputError(f"{listing(both)} cannot be in both `given` and `exclude`.")
    chosen = [*as_names(columns), *as_names(given)] if as_names(columns) else None
    return {"columns": chosen, "exclude": exclude}


def split_off(
    data: Mapping[str, Any], given: Names, options: DesignOptions, columns: Names, exclude: Names
) -> tuple[Samples, Table]:
    """Return the other columns, and the covariates. Strata become one more of those."""
    if options.paired is not False:
        raise InputError(
            "Give `paired` or `given`, not both: a pair already allows for all that its rows "
            "share, and weights for the covariates would break the pairs up."
        )
    reading = options.reading(**with_covariates(given, columns, exclude))
    tables = {name: as_table(each, name.strip("`"), **reading) for name, each in data.items()}
    names = [name for source, t in tables.items() for name in find_all(t, given, source)]
    if shared := pick(names, options.names):
        raise InputError(f"{listing(shared[:1])} describes the design, so leave it out of `given`.")
    others = [name for name in as_names(columns) if not pick(names, name)]
    unwanted = [*as_names(exclude), *names]
    if (as_names(columns) and not others) or any(
        len(pick(t.names, [*unwanted, *options.names])) == len(t.names) for t in tables.values()
    ):
        raise InputError("Every column is in `given`, so none is left to compare.")
    samples = Samples.of_samples(
        tables, options, columns=others or None, exclude=unwanted, lenient=True
    )
    matched = match_samples(tables, given, (), lenient=False, compared=False).tables.values()
    z = stack([*map(Table.take, matched, samples.by_table(samples.positions))])
    if (stratum := samples.design.stratum) is not None:
        name = " × ".join(keys_in(options.strata)) or "(strata)"
        labels = Labels(stratum.astype(np.int32), tuple(map(str, range(stratum.max() + 1))))
        z = replace(z, columns={**z.columns, name: labels})
        samples = replace(samples, design=replace(samples.design, stratum=None))
    _check_width(z)
    return samples, z


def _check_width(z: Table) -> None:
    widths = {
        n: len(c.compact().levels) if isinstance(c, Labels) else 1 for n, c in z.columns.items()
    }
    name = max(widths, key=widths.__getitem__)
    if widths[name] > MAX_LEVELS or sum(widths.values()) > _MOST_COLUMNS:
        raise InputError(
            f"`given` takes up to {MAX_LEVELS:,} levels in a column, and {_MOST_COLUMNS:,} levels "
            f"and numeric columns in all. It has {sum(widths.values()):,}, of which {name!r} has "
            f"{widths[name]:,}. Merge rare levels, or use `strata` alone."
        )
