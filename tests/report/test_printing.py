"""Every result says something useful when it is printed, or ends a notebook's cell."""

from types import SimpleNamespace

import numpy as np
import pytest

import bochner as bo

RNG = np.random.default_rng(0)
A, B = ({"age": RNG.normal(50, 9, 300), "mass": RNG.gamma(2, size=300) + s} for s in (0, 1))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: bo.compare(A, B, given="age").adjustment, "among like rows"),
        (lambda: bo.pairwise_dependence(A), "adjusted p"),
        (lambda: bo.prototypes(A, 3), "Chose 3 of 300 rows."),
    ],
)
def test_a_table_is_printed_and_shown(make, words):
    result, shown = make(), []
    result._repr_pretty_(SimpleNamespace(text=shown.append), False)
    assert shown == [str(result)]
    assert words in shown[0]
    assert "mass" in shown[0]


def test_findings_and_distances_print_as_sentences():
    result = bo.compare(A, B, tolerance={"mass": 0.1})
    assert str(result.findings[0]) == result.findings[0].description
    assert str(result.distances[0]).startswith("'mass' (values): outside. The distance is ")


def test_a_tolerance_that_is_not_settled_has_one_word_and_a_share_is_at_most_one():
    near = {"mass": A["mass"][:40]}, {"mass": A["mass"][:40] + 0.3}
    assert "not settled" in str(bo.monitor(near[0], [near[1]], tolerance={"mass": 0.3}))
    assert "<td>not settled" in bo.compare(*near, tolerance={"mass": 0.3}).to_html()
    apart = bo.compare({"c": [*"abc"] * 20}, {"c": [*"xyz"] * 20}, tolerance=0.1)
    assert apart.distances[0].interval[1] == 1


def test_an_aligner_prints_its_map_once_it_has_one():
    assert str(aligner := bo.Aligner("linear")) == "Aligner(method='linear')"
    assert "mass" in str(aligner.fit(B, A)).partition("offset + gain × the reference")[2]


def test_a_gain_is_put_in_words_and_the_advice_covers_it():
    x, y = np.random.default_rng(0).gamma(2, size=(2, 4000))
    only_gain = bo.compare({"hdl": x}, {"hdl": 0.5 * y}, rng=0).accounts[-1]
    assert "shifts their mean too: in 'hdl' it is about 0." in only_gain
    mostly_offset = bo.compare(x, 1.5 + 1.15 * y, rng=0)
    assert mostly_offset.breakdown["gain"] < 0.01
    assert "--allow offset,gain" in mostly_offset.accounts[-1]


def test_the_command_tells_its_version_and_cuts_no_help_short(cli):
    assert cli("--version")[:2] == (0, f"bochner {bo.__version__}\n")
    assert "...\n" not in cli("--help")[1].partition("Commands:")[2]
