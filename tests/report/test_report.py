import html
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import bochner as bo

HOSTILE = "<script>document.title='run'</script>$\\frac{$ {{7*7}}"


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    x, y = (
        {
            HOSTILE: shift + rng.normal(size=200),
            "plain": rng.normal(size=200),
            "kind": rng.choice(["<img src=x>", "$a_$"], 200, p=[share, 1 - share]),
        }
        for shift, share in ((0, 0.2), (1, 0.6))
    )
    return bo.compare(x, y | {"<b>odd</b>": rng.normal(size=200)}, rng=0)


@pytest.fixture(scope="module")
def page(result):
    return result.to_html()


def test_the_page_keeps_text_as_text_and_refers_to_nothing_outside(page):
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<img src=x|<b>odd", page)
    assert {link[:5] for link in re.findall('(?:src|href)="([^"]*)', page)} == {"data:"}
    assert page.count("data:image/png") == 3


def test_a_browser_shows_the_page_and_runs_nothing(page, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    (tmp_path / "page.html").write_text(page, encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/profile",
    ]
    run = subprocess.run(
        [*command, (tmp_path / "page.html").as_uri()], capture_output=True, check=True
    )
    dom = run.stdout.decode()
    assert "<h1>The signal differs, and 1 check(s) failed.</h1>" in dom
    assert "<title>x against y</title>" in dom
    assert (dom.count("<img "), dom.count("<script")) == (3, 0)


def test_notebooks_get_the_page_in_a_frame(result, page):
    assert page in html.unescape(result._repr_html_())


@pytest.mark.parametrize(("kind", "n_axes"), [("distributions", 3), ("spectra", 4), ("witness", 2)])
def test_each_plot_is_a_figure(result, kind, n_axes):
    assert len(result.plot(kind).axes) == n_axes


@pytest.mark.parametrize(
    ("x", "y", "n_pictures"),
    [
        (np.arange(40.0) % 7, np.arange(40.0) % 9, 3),
        (np.zeros(30), np.zeros(30), 3),
        (np.zeros(30), np.ones(30), 3),
        ({"c": ["a", "b"] * 20}, {"c": ["a"] * 40}, 1),
    ],
)
def test_pages_of_plain_data(x, y, n_pictures):
    assert bo.compare(x, y, rng=0).to_html().count("data:image/png") == n_pictures


def test_sketches_have_no_witness_and_series_have_a_timeline():
    x, y = np.random.default_rng(1).normal(size=(2, 200, 2))
    series = bo.monitor(x, {HOSTILE: y, "next": y + 1}, rng=0)
    assert "<script" not in series.to_html()
    assert [len(line.get_xdata()) for line in series.plot().axes[0].lines] == [1, 0, 1]
    with pytest.raises(ValueError, match="rows rather than sketches"):
        series[1].plot("witness")


def test_a_notebook_shows_a_plot_without_pyplot(result):
    assert result.plot()._repr_png_().startswith(b"\x89PNG")


def test_the_breakdown_draws_noise_in_the_units_that_it_names():
    rng = np.random.default_rng(0)
    x, y = 100 * rng.gamma(2, size=(2, 2000))
    noise = bo.compare(x, y + rng.normal(0, 150, 2000), rng=0).plot("breakdown").axes[2]
    assert noise.get_xlabel() == "extra noise in B (column's units)"
    assert 100 < noise.lines[1].get_xdata()[0] < 200


def test_the_plot_of_a_vector_is_its_map():
    x, y = np.random.default_rng(0).normal(size=(2, 120, 16))
    y[:50] += 3
    result = bo.compare({"embedding": list(x)}, {"embedding": list(y)}, rng=0)
    assert [ax.get_title() for ax in result.plot().axes] == ["embedding"]


@pytest.mark.parametrize("kind", ["spectra", "distributions", "witness"])
def test_pictures_of_columns_show_the_parts_of_a_vector(kind):
    x, y = np.random.default_rng(0).normal(size=(2, 200, 40))
    result = bo.compare({"v": x}, {"v": y + 0.5}, n_resamples=99, rng=0)
    assert result.findings[0].columns == ("v",)
    ax = result.plot(kind).axes[0]
    assert "v[" in ax.get_title() + ax.get_xlabel()
