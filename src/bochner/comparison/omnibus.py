"""One test over many groups, and each group against the rest, in time linear in the rows.

Every statistic of two samples is taken for each group against the others. Their sum sees many small
differences, and the strongest group sees a single odd one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bochner._arrays import Codes, Floats
from bochner._random import fixed_generator
from bochner.comparison.from_rows import column_features, local_sums, missing_sums
from bochner.data.columns import Column, Labels, is_missing
from bochner.design.problem import Problem
from bochner.embeddings.summary import ratio
from bochner.inference.monte_carlo import SCORES_AFFORDABLE, until_decided
from bochner.inference.null_distribution import Z_LIMIT, NullDistribution
from bochner.inference.random_groups import RandomGroups
from bochner.inference.resampling import FeatureSums
from bochner.two_sample.mmd import mmd_bank
from bochner.two_sample.question import Question
from bochner.two_sample.ranks import rank_sums
from bochner.two_sample.scoring import INVERSE_TEMPERATURE, Schemes, contribution, standardized
from bochner.two_sample.statistics import TABLE, WHITENED_MMD, Statistic

# Bounds on time. benchmarks/designs.py measures level and power under them.
_BATCH = 200  # groups that are set against each other; more would add nothing to "the rest"
_FREQUENCIES = 12  # of each bank, since every one is resampled for every group
_PAIRS = 1_000  # times the groups of a batch

ByStatistic = dict[Statistic, NullDistribution]


@dataclass(frozen=True)
class Omnibus:
    """The p-values of one distribution and of one signal: of all groups, and of each.

    `scores` ranks the groups beyond their p-values, and `leads` says which kind of difference in
    which column stands out most in each.
    """

    pvalues: tuple[float, float]
    of_groups: Floats
    scores: Floats
    leads: list[str]
    n_resamples: int


def omnibus(problem: Problem, question: Question, rng: np.random.Generator) -> Omnibus:
    """Test three groups or more."""
    problem = problem.in_canonical_order().within_strata()
    return until_decided(
        lambda n: _tested(problem, question, n, rng),
        question.n_resamples,
        question.alpha,
        affordable=SCORES_AFFORDABLE / problem.adjusted.encoding.width / len(problem.n_rows),
        pvalues=lambda each: each.pvalues,
    )


def _tested(
    problem: Problem, question: Question, n_resamples: int, rng: np.random.Generator
) -> Omnibus:
    n_groups, fixed = len(problem.n_rows), fixed_generator()
    size = int(np.clip(5_000 // problem.adjusted.encoding.width, 8, _BATCH))
    batch_of = fixed.permutation(n_groups) % -(-n_groups // size)
    sums: ByStatistic = {}
    own: list[list[NullDistribution]] = [[], []]  # of each batch, for each hypothesis
    leads, tested = np.full(n_groups, "", object), list[int]()
    for batch in range(batch_of.max() + 1):
        part = problem.take(problem.design.matched((batch_of == batch)[problem.design.sample]))
        members, group = np.unique(part.design.sample, return_inverse=True)
        if len(members) < 3:
            continue
        part = replace(part, design=replace(part.design, sample=group))
        sources, random_groups = _sums(part, problem.adjusted, question, fixed)
        nulls = Schemes.of(sources, random_groups, random_groups.draw(n_resamples, rng))
        tests = nulls.one_signal(each for each in TABLE if each.role != "none")
        found = {test.statistic: test.distribution() for test in tests}
        # Whitening lets one odd row give its group a huge score. Some group holds that row in every
        # resample, which would set the bar for all. So it counts only in the sum over the groups.
        scored = {
            s: standardized(v, log_p=s.counted) for s, v in found.items() if s is not WHITENED_MMD
        }
        for batches, z_scores in zip(own, _by_hypothesis(scored, question.noise), strict=True):
            batches.append(z_scores.soft_maximum(INVERSE_TEMPERATURE))
        tested += members.tolist()
        leads[members] = _leads(scored, problem.adjusted)
        for statistic, null in found.items():
            earlier = [sums[statistic]] if statistic in sums else []
            sums[statistic] = NullDistribution.total([null.map(lambda v: v.sum(axis=1)), *earlier])

    overall, of_groups, floor = [], list[Floats](), problem.design.smallest_pvalue
    scored = {statistic: standardized(each) for statistic, each in sums.items()}

    def in_order(scores: Floats) -> Floats:
        """Groups that could not be tested get the lowest score."""
        whole = np.full((len(scores), n_groups), -Z_LIMIT)
        whole[:, tested] = scores
        return whole

    by_group = [NullDistribution.joined(batches).map(in_order) for batches in own]
    for z_scores, groups in zip(_by_hypothesis(scored, question.noise), by_group, strict=True):
        null = NullDistribution.joined([z_scores, groups.sidak_maximum()])
        overall.append(floor := max(floor, null.soft_maximum(INVERSE_TEMPERATURE).pvalue))
        of_groups.append(np.max([groups.max_t_pvalues, *of_groups], axis=0).clip(floor))
    scores = by_group[0].observed
    return Omnibus(
        (overall[0], overall[1]), np.array(of_groups).T, scores, leads.tolist(), n_resamples
    )


def explained(problem: Problem) -> dict[str, float]:
    """Return the share of each column's variation within strata that lies between the groups.

    It is ε², which is 0 on average if the groups are alike. A category varies as its indicators do.
    """
    design, (table,) = problem.design, problem.tables.values()
    stratum = 0 * design.sample if design.stratum is None else design.stratum
    sets = {"group": design.sample, "stratum": stratum}
    sets["cell"] = np.unique(stratum * np.int64(len(problem.n_rows)) + design.sample, False, True)[
        1
    ]
    sets["unit"] = np.unique(sets["cell"] * len(table) + design.unit, return_inverse=True)[1]
    members = {name: _indicators(codes).T for name, codes in sets.items()}
    weight = np.ones(len(table)) if design.weight is None else design.weight
    shares = {
        name: _epsilon_squared(table[name], weight, sets, members)
        for name in problem.encoding.names
    }
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _indicators(codes: Codes) -> Any:
    return csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def _epsilon_squared(
    column: Column, weight: Floats, sets: Mapping[str, Codes], members: Mapping[str, Any]
) -> float:
    """An analysis of variance whose error lies between the units of a group in a stratum.

    Where most of those cells hold one unit, as with paired subjects, the error is the interaction
    of groups and strata: the analysis of repeated measures.
    """
    weight = weight * (present := ~is_missing(column))
    totals, stratum = {name: each @ weight for name, each in members.items()}, sets["stratum"]
    if isinstance(column, Labels):
        values, whole = _indicators(column.codes.clip(0)) * weight[:, None], weight.sum()
    else:
        x = np.where(present, column, 0).astype(np.float64).clip(-1e100, 1e100)
        x -= ratio(members["stratum"] @ (weight * x), totals["stratum"])[stratum]
        values, whole = (weight * x)[:, None], weight @ x**2
    sums = {name: each @ values for name, each in members.items()}
    squares = {name: ratio((sums[name] ** 2).sum(axis=1), totals[name]).sum() for name in sets}
    of_unit = weight * totals["unit"][sets["unit"]]
    freedom = {
        name: weight.sum() - ratio(members[name] @ of_unit, totals[name]).sum() for name in sets
    }
    between = squares["unit"] - squares["stratum"]
    error, left = squares["unit"] - squares["cell"], freedom["cell"]
    if left < freedom["stratum"] / 3:
        share = ratio(weight, totals["stratum"][stratum])  # of each row in its stratum
        excess = (
            sums["group"]
            - members["group"] @ (_indicators(stratum) * share[:, None]) @ sums["stratum"]
        )
        precision = members["group"] @ (weight - share * totals["cell"][sets["cell"]])
        k = int(np.sum(used := precision > 1e-9 * totals["group"]))
        error = between - ratio((excess**2).sum(axis=1), precision * used).sum() * (
            1 - 1 / max(k, 1)
        )
        left = freedom["stratum"] - (k - 1) * ratio(of_unit.sum(), weight.sum())
    if min(total := whole - squares["stratum"], left - 1e-9 * weight.sum()) <= 0:
        return 0.0
    return float(np.clip((between - error * freedom["stratum"] / left) / total, 0, 1))


def _sums(
    problem: Problem, model: Problem, question: Question, rng: np.random.Generator
) -> tuple[list[FeatureSums], RandomGroups]:
    """Sum the features of one batch.

    All batches take their columns and bandwidths from one `model`, so that they can be added up.
    """
    features = column_features(model, rng, mmd=mmd_bank(model, model.fitted_kernels, True, rng))
    banks = {name: bank[:, :_FREQUENCIES] for name, bank in features.banks.items()}
    few = len(features.pairs) * min(len(model.n_rows), _BATCH) <= _PAIRS
    features = replace(features, banks=banks, pairs=features.pairs[: None if few else 0])
    random_groups = problem.design.assign(rng, width=model.encoding.width, most=512)
    sources = [
        problem.adjusted.summarize(features, random_groups, question.engine),
        rank_sums(problem, model.encoding, random_groups, question.engine),
        *missing_sums(problem, features, random_groups),
        *local_sums(problem, features, random_groups, question.engine),
    ]
    return sources, random_groups


def _by_hypothesis(scored: ByStatistic, noise: str) -> Iterator[NullDistribution]:
    """Yield the z-scores that speak against one distribution, then those against one signal."""
    parts = {statistic: contribution(statistic, each) for statistic, each in scored.items()}
    yield NullDistribution.joined(parts.values())
    yield NullDistribution.joined(each for s, each in parts.items() if noise in s.invariant_to)


def _leads(scored: ByStatistic, problem: Problem) -> Sequence[str]:
    encoding = problem.encoding
    names = {"missing": problem.shared_columns, "levels": tuple(encoding.levels)}
    used = [s for s in scored if s.finding and not s.needs.endswith("pairs")]
    names |= {f"local {needs}": each for needs, each in names.items()}
    texts = [f"{s.finding}: {name}" for s in used for name in names.get(s.needs, encoding.numeric)]
    return [texts[i] for i in np.hstack([scored[s].observed for s in used]).argmax(axis=1)]
