"""`predict_subgroups` against the subgroups' own means, beside plain ecological inference."""

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.common import DATA, header, main, row
from bochner import BagRegressor, Bags

COLUMNS = "data", "by", "count", "covered", "width", "RMSE", "label", "Goodman", "bounds"


def read(name):
    return pd.read_parquet(DATA / f"{name}.parquet")


def goodman(cells, labels):
    """Regress labels on shares. Return each cell's coefficient plus its bag's residual, ± 90%."""
    shares = cells["share"].unstack(fill_value=0)
    x, y = shares.to_numpy(), labels[shares.index].to_numpy()
    inverse = np.linalg.pinv(x.T @ x)
    residuals, free = y - x @ (slopes := inverse @ x.T @ y), len(y) - x.shape[1]
    bag, group = (
        names.get_indexer(cells.index.get_level_values(i))
        for i, names in enumerate([shares.index, shares.columns])
    )
    sd = np.sqrt(residuals @ residuals / free * (1 + np.diag(inverse)[group]))
    return slopes[group] + residuals[bag], stats.t.ppf(0.95, free) * sd


def bounds(share, label, top):
    """Duncan and Davis (1953): the middle and half-width, if rows lie between 0 and `top`."""
    low, high = np.clip([(label - top * (1 - share)) / share, label / share], 0, top)
    return (low + high) / 2, (high - low) / 2


def measure(options, name, rows, bag, columns, splits, least=1, top=None):
    """Print a row for each split. The rows' `value` is kept from the model, but for its means."""
    if "label" not in rows:
        rows = rows.assign(label=rows.groupby(bag, observed=True).value.transform("mean"))
    rows = rows.assign(bag=rows[bag].astype(str)).dropna(subset=columns)
    bags = Bags.from_frame(rows, by="bag", label="label", columns=columns)
    model = BagRegressor(random_state=options.seed, n_jobs=1).fit(bags)
    rows, labels = rows.iloc[bags.rows], pd.Series(bags.labels, bags.ids)
    for by in splits:
        group = "group " + rows[by].astype(str)
        cells = pd.DataFrame(model.predict_subgroups(bags, by=group.to_numpy()))
        cells["share"] = cells.rows / cells.groupby("bag").rows.transform("sum")
        label, cells = labels[cells.bag].to_numpy(), cells.set_index(["bag", "group"])
        truth = rows.value.groupby([rows.bag, group]).agg(["mean", "count"]).loc[cells.index]

        def scores(middle, half=np.nan, truth=truth):
            errors, half = np.broadcast_arrays(np.abs(middle - truth["mean"]), half)
            found = [errors <= half + 1e-9, 2 * half, errors**2]
            covered, width, square = np.array(found)[:, truth["count"] >= least].mean(axis=1)
            return covered, width, square**0.5

        ours = scores(cells.prediction, (cells.upper - cells.lower) / 2)
        plain = [goodman(cells, labels), bounds(cells.share, label, top) if top else None]
        texts = ["{:.2f}, {:.3g}, {:.3g}".format(*scores(*p)) if p else "" for p in plain]
        row(name, by, (truth["count"] >= least).sum(), *ours, scores(label)[2], *texts)


def in_view(options):
    """Data that guided the design. Goodman and bounds are: covered, width, RMSE."""
    header(*COLUMNS)
    people = read("bags/election_2016").assign(value=lambda t: 100 * t.own_vote_trump)
    columns = ["age", "female", "college", "race", "income", "bornagain", "church"]
    splits = ["female", "college", "race", "bornagain"]
    measure(options, "election", people, "bag", columns, splits, least=50, top=100)
    pupils = read("designs/schools").assign(value=lambda t: t.MathAch)
    measure(options, "schools", pupils, "School", ["SES", "Minority", "Sex"], ["Minority", "Sex"])
    flights = read("designs/flights_2013").dropna().sample(60_000, random_state=options.seed)
    flights = flights.assign(value=flights.arr_delay, evening=flights.sched_dep_time >= 1700)
    columns = ["sched_dep_time", "distance", "origin"]
    measure(options, "flights", flights, "date", columns, ["origin", "evening"])
    people = read("models/census_employment")[:100_000]
    people = people.assign(value=100 * people.employed, run=np.arange(len(people)) // 1000)
    people = people.assign(over_65=people.AGEP > 65, degree=people.SCHL >= 21)
    columns, splits = ["AGEP", "SCHL", "MAR", "DIS", "SEX"], ["SEX", "DIS", "over_65", "degree"]
    measure(options, "census", people, "run", columns, [*splits, "NATIVITY"], top=100)


def held_out(options):
    """Data that played no part in the design."""
    header(*COLUMNS)
    people = read("designs/personality").dropna()
    people = people.assign(value=people.N1, band=people.age.clip(18, 55))
    columns = ["N2", "N3", "E1", "C1", "gender"]
    measure(options, "personality", people, "band", columns, ["gender", "education"])
    cells = read("cells/bcr_xl").assign(value=lambda t: t.pS6)
    cells["sample"] = cells.donor.astype(str) + cells.condition.astype(str)
    measure(options, "blood", cells, "sample", ["cell_type", "pErk", "pAkt"], ["cell_type"])
    events = read("two_sample/magic").sample(frac=1, random_state=options.seed, ignore_index=True)
    events = events.assign(value=100 * (events.pop("label") == "g"), run=events.index // 200)
    events = events.assign(aligned=events.fAlpha < 10, long=events.fLength > 100)
    columns = ["fAlpha", "fLength", "fWidth", "fSize"]
    measure(options, "MAGIC", events, "run", columns, ["aligned", "long"], top=100)


if __name__ == "__main__":
    main(in_view, held_out)
