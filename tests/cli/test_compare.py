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
    assert (status, out.count("no_difference")) == (0, 3)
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
    assert "3 groups; at least 4" in cli("compare", *files[:2], "--groups", "lab")[2]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["a.csv"], "two data sets"),
        (["a.csv", "absent.csv"], "absent.csv"),
        (["a.csv", "b.csv", "--exclude", "typo"], "typo"),
        (["a.csv", "b.csv", "--block-length", "long"], "block_length"),
        (["a.csv", "b.csv", "--html", "a.csv"], "is an input"),
        (["a.csv", "b.csv", "--html", "nowhere/r.html"], "folder that exists"),
        (["a.csv", "--by", "u"], "from 2 to 30"),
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
    assert "named twice" in cli("merge", a, a, "-o", both)[2]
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


def test_monitor_tests_what_it_can_in_order_and_fails_for_the_rest(cli, files, tmp_path):
    (days := tmp_path / "days").mkdir()
    for name, file in {"day2": files[0], "day10": files[2]}.items():
        (days / name).with_suffix(file.suffix).write_bytes(file.read_bytes())
    (days / "day3.csv").write_text("")
    status, out, _ = cli("monitor", files[0], days / "*", "--html", tmp_path / "r.html")
    assert (status, out.index("day2") < out.index("day10") < out.index("Not tested")) == (2, True)
    assert cli("monitor", files[0], days / "day3.csv", "--html", tmp_path / "r.html")[0] == 2
    assert "Not tested" in (tmp_path / "r.html").read_text("utf-8")
