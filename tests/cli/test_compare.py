import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bochner as bo


@pytest.fixture
def files(tmp_path):
    """Three files: b is a plus noise, and c is a shifted."""
    rng = np.random.default_rng(0)
    for name, noise, shift in ("a", 0, 0), ("b", 1, 0), ("c", 0, 1):
        u, v = rng.exponential(size=(2, 300)) + noise * rng.normal(size=(2, 300))
        frame = pd.DataFrame(
            {"u": u + shift, "größe, v": v, "lab": rng.choice(["x", "y", "z"], 300)}
        )
        frame.round(4).to_csv(tmp_path / f"{name}.csv", index=False)
    return [tmp_path / f"{name}.csv" for name in "abc"]


def test_the_demo_shows_all_three_verdicts(cli):
    status, out, _ = cli("demo")
    verdicts = [line.split()[0] for line in out.splitlines() if "signal p =" in line]
    assert (status, verdicts) == (0, ["no_difference", "noise_like", "signal_differs"])


def test_sequential_takes_two_files_or_the_arms_of_one(cli, files):
    status, out, _ = cli(
        "compare", files[0], files[2], "--sequential", "--json", "--fail-on", "any"
    )
    expected = bo.compare(files[0], files[2], sequential=True, rng=0).to_dict()
    assert (status, json.loads(out)) == (1, expected)
    assert "e-values" in cli("compare", files[0], "--by", "lab", "--sequential", "--json")[1]


def test_json_is_alone_on_standard_output_and_repeats(cli, files, tmp_path):
    status, out, err = cli("compare", files[0], files[2], "--json", "--html", tmp_path / "r.html")
    assert (status, "Wrote" in err) == (0, True)
    assert json.loads(out) == bo.compare(files[0], files[2], rng=0).to_dict()
    assert "The signal differs" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(("fail_on", "statuses"), [("signal", [0, 0, 1]), ("any", [0, 1, 1])])
def test_fail_on_sets_the_exit_status(cli, files, fail_on, statuses):
    assert [cli("compare", files[0], b, "--fail-on", fail_on)[0] for b in files] == statuses


def test_columns_can_be_chosen(cli, files):
    for choice in (["--exclude", "U"], ["--columns", '"größe, v",lab']):
        result = json.loads(cli("compare", files[0], files[2], "--json", *choice)[1])
        assert (result["verdict"], result["columns"]) == ("no_difference", ["größe, v", "lab"])


def test_a_messy_file_gives_the_clean_result(cli, files, tmp_path):
    frame = pd.read_csv(files[2]).rename(columns=str.upper)
    text = frame.to_csv(sep=";", decimal=",", index=False, lineterminator=";\r\n")
    (tmp_path / "messy.csv").write_bytes(f"\ufeffRun 7\r\n\r\n{text};;;\r\n".encode())
    clean, messy = (
        json.loads(cli("compare", files[0], b, "--json")[1])
        for b in (files[2], tmp_path / "messy.csv")
    )
    assert {**clean, "names": 0} == {**messy, "names": 0}


def test_by_compares_groups_of_one_file(cli, files, tmp_path):
    status, out, _ = cli("compare", files[0], "--by", "lab", "--html", tmp_path / "r.html")
    assert (status, out.count(" no_difference ")) == (0, 3)
    assert out.startswith("no_difference: No difference was found among the 3 groups")
    pd.read_csv(files[0]).query("lab != 'z'").to_csv(tmp_path / "two.csv", index=False)
    two = json.loads(cli("compare", tmp_path / "two.csv", "--by", "lab", "--json")[1])
    assert (sorted(two["names"]), two["verdict"]) == (["x", "y"], "no_difference")


def test_blocks_and_groups_reach_the_test(cli, files):
    assert (
        json.loads(cli("compare", *files[:2], "--block-length", 20, "--json")[1])["settings"][
            "block_length"
        ]
        == 20
    )
    assert "With 3 and 3 groups, the smallest" in cli("compare", *files[:2], "--groups", "lab")[1]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["a.csv"], "two data sets"),
        (["a.csv", "absent.csv"], "absent.csv"),
        (["a.csv", "b.csv", "--exclude", "typo"], "typo"),
        (["a.csv", "b.csv", "--block-length", "long"], "block_length"),
        (["a.csv", "b.csv", "--html", "a.csv"], "is an input"),
        (["a.csv", "b.csv", "--html", "nowhere/r.html"], "folder that exists"),
        (["a.csv", "b.csv", "--fail-on", "signal,chekcs"], "chekcs"),
        (["a.csv", "b.csv", "--weights", "lab"], "must be numbers"),
        (["a.csv", "b.csv", "--paired", "lab"], "repeats"),
    ],
)
def test_bad_input_is_one_sentence_and_status_2(cli, files, monkeypatch, args, message):
    monkeypatch.chdir(files[0].parent)
    status, out, err = cli("compare", *args)
    assert (status, out, message in err, "Traceback" in err) == (2, "", True, False)


def test_sketch_merge_compare_and_monitor(cli, files, tmp_path):
    a, b, both = (tmp_path / name for name in ("a.sketch", "b.sketch", "both.sketch"))
    assert cli("sketch", files[0], "-o", a)[0] == 0
    assert cli("sketch", files[1], "-o", b, "--like", a)[0] == 0
    assert "600 rows" in cli("merge", a, b, "-o", both)[1]
    assert cli("compare", a, b, "--html", tmp_path / "r.html")[1].startswith("noise_like")

    status, out, _ = cli("monitor", a, files[0], b, files[2], "--json", "--fail-on", "signal")
    verdicts = [each["verdict"] for each in json.loads(out)["comparisons"]]
    assert (status, verdicts) == (1, ["no_difference", "noise_like", "signal_differs"])

    cli("sketch", files[1], "-o", b)
    assert "--like" in cli("merge", a, b, "-o", both)[2]
    assert "counted once" in cli("merge", a, a, "-o", tmp_path / "once")[2]
    assert bo.load(both).n_rows == 600


def test_an_unreadable_file_is_named_and_nothing_is_written(cli, files, tmp_path):
    (tmp_path / "bad.parquet").write_bytes(b"not parquet")
    status, _, err = cli("sketch", files[0], tmp_path / "bad.parquet", "-o", tmp_path / "s")
    assert (status, "bad.parquet" in err, (tmp_path / "s").exists()) == (2, True, False)


def test_names_cannot_drive_the_terminal(cli, tmp_path):
    for name, shift in ("a", 0), ("b", 5):
        values = shift + np.random.default_rng(1).normal(size=50)
        pd.DataFrame({"\x1b[2J[red]v": values}).to_parquet(tmp_path / f"{name}.parquet")
    out = cli("compare", tmp_path / "a.parquet", tmp_path / "b.parquet")[1]
    assert "\x1b" not in out
    assert "[red]v" in out


def test_import_and_help_load_nothing_heavy():
    code = (
        "import atexit, sys, bochner.cli;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "bochner.cli.main(['--help'])"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "compare" in run.stdout
    assert not {"numpy", "numba", "sklearn", "pandas", "torch", "dask"} & set(run.stderr.split())


def test_comparing_two_small_files_loads_only_what_it_needs(cli, files):
    arguments = ["compare", str(files[0]), str(files[2]), "--n-resamples", "99"]
    cli(*arguments)  # whatever it compiles is then cached
    code = (
        "import atexit, sys, bochner.cli;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        f"bochner.cli.main({arguments})"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "signal_differs" in run.stdout
    heavy = {"sklearn", "pandas", "torch", "dask", "matplotlib", "duckdb", "pyarrow.parquet"}
    heavy |= {f"scipy.{part}" for part in ("linalg", "stats", "optimize", "spatial", "fft")}
    heavy |= {"numba.np.arraymath", "bochner.comparison.groups"}
    assert not heavy & set(run.stderr.split())


def test_monitor_tests_what_it_can_in_order_and_fails_for_the_rest(cli, files, tmp_path):
    (days := tmp_path / "days").mkdir()
    for name, file in {"day2": files[0], "day10": files[2]}.items():
        (days / name).with_suffix(file.suffix).write_bytes(file.read_bytes())
    (days / "day3.csv").write_text("")
    status, out, _ = cli("monitor", files[0], days / "*", "--html", tmp_path / "r.html")
    assert (status, out.index("day2") < out.index("day10") < out.index("Not tested")) == (2, True)
    assert cli("monitor", files[0], days / "day3.csv", "--html", tmp_path / "r.html")[0] == 2
    assert "Not tested" in (tmp_path / "r.html").read_text("utf-8")


def test_designs_reach_the_test(cli, tmp_path):
    rng, paths = np.random.default_rng(1), (tmp_path / "x.csv", tmp_path / "y.csv")
    x = pd.DataFrame({"who": [f"s{i}" for i in range(60)], "v": 9 * rng.normal(size=60)})
    x = x.assign(site=["p", "q"] * 30, w=rng.uniform(1, 3, 60))
    x.to_csv(paths[0], index=False)
    x.assign(v=x.v + 1 + rng.normal(size=60)).to_csv(paths[1], index=False)

    def run(*flags):
        return json.loads(cli("compare", *paths, *flags, "--json")[1])

    for flags in (["--paired"], ["--paired", "WHO"], ["--paired=who", "--weights", "w"]):
        assert run(*flags)["verdict"] == "signal_differs"
    assert cli("compare", "--paired", *paths, "--fail-on", "signal")[0] == 1
    plain = run("--strata", "site", "--weights", "w")
    assert (plain["verdict"], plain["columns"]) == ("no_difference", ["v"])
    assert plain["settings"]["n_strata"] == 2
    assert 50 < plain["settings"]["effective_rows"][0] < 60
    assert cli("sketch", paths[0], "--weights", "w", "--columns", "v", "-o", tmp_path / "s")[0] == 0
    (day,) = json.loads(cli("monitor", tmp_path / "s", paths[1], "--json")[1])["comparisons"]
    assert day["settings"]["effective_rows"] == plain["settings"]["effective_rows"]


def test_failed_checks_can_fail_the_command(cli, files, tmp_path):
    pd.read_csv(files[1]).drop(columns="u").to_csv(cut := tmp_path / "cut.csv", index=False)
    statuses = [
        cli("compare", files[0], b, "--fail-on", words)[0]
        for b, words in [
            (cut, "signal"),
            (cut, "checks"),
            (cut, "any,checks"),
            (files[1], "checks"),
        ]
    ]
    assert statuses == [0, 1, 1, 0]
