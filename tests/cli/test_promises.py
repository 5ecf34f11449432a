"""What every command promises: inputs survive, and exit 1 means only that --fail-on was met."""

import csv
import io
import os
import signal
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

from bochner._files import replacing
from bochner.cli.output import write_csv
from bochner.report import style

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and modes")


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """A folder of two files of bags, as the working folder's "runs"."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    rng, bag = np.random.default_rng(0), np.repeat(np.arange(-5, 5), 12)
    for name in "ab":
        rows = {"bag": bag, "größe": rng.normal(bag), "v": rng.normal(size=120), "y": bag / 3}
        pd.DataFrame(rows).to_csv(f"runs/{name}.csv", index=False)
    return tmp_path / "runs"


def bochner(*args, **options):
    return subprocess.run([sys.executable, "-m", "bochner", *args], timeout=300, **options)


@pytest.mark.parametrize("source", ["runs", "runs/*.csv", "*/b.csv", "runs/../runs/b.csv"])
@pytest.mark.parametrize(
    "command",
    [
        "compare runs/a.csv {} --html",
        "compare {} --by bag --html",
        "monitor runs/a.csv {} --html",
        "monitor {} runs/a.csv --html",
        "sketch {} -o",
        "fit {} --bag bag --label y -o",
        "fit runs/a.csv --labels {} --bag bag --label y -o",
        "predict model {} -o",
        "evaluate {} --bag bag --label y --plot",
        "independence {} --plot",
        "prototypes {} -o",
    ],
)
def test_no_command_overwrites_its_input(cli, runs, command, source):
    before = (runs / "b.csv").read_bytes()
    os.link(runs / "b.csv", "other name.csv")
    for output in ("runs/b.csv", "other name.csv"):
        status, _, error = cli(*command.format(source).split(), output)
        assert (status, "is an input" in error) == (2, True)
    assert (runs / "b.csv").read_bytes() == before


def test_a_report_beside_the_inputs_can_be_written_again(cli, runs):
    (runs / "report.html").write_text("<!doctype html>old")
    assert cli("compare", "runs", "runs", "--html", "runs/report.html")[0] == 0
    assert "<html" in (runs / "report.html").read_text("utf-8")


@posix
def test_a_closed_pipe_changes_neither_the_status_nor_the_files(runs):
    source, sink = os.pipe()
    os.close(source)
    for command in (["compare", "runs/a.csv", "runs/a.csv", "--html", "r.html"], ["--help"]):
        assert bochner(*command, stdout=sink, stderr=sink).returncode == 0
    os.close(sink)
    assert os.path.getsize("r.html") > 1000


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_what_the_terminal_cannot_show_is_spelt_out(cli, runs, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), encoding))
    assert cli("independence", "runs/a.csv")[0] == 0
    printed = out.buffer.getvalue().decode(encoding)
    assert r"p \u2264 0.05" in printed
    assert {"ascii": r"gr\xf6\xdfe", "cp1252": "größe"}[encoding] in printed


@pytest.mark.parametrize("error", [EOFError, BrokenPipeError, ZeroDivisionError])
def test_a_fault_never_exits_with_1(cli, runs, monkeypatch, error):
    def fail(*args, **kwargs):
        raise error(32, "a fault")

    monkeypatch.setattr("bochner.cli.compare.open_data", fail)
    assert cli("compare", "runs/a.csv", "runs/b.csv")[0] == 3


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_damaged_cache_of_compiled_loops_is_rebuilt(tmp_path, ending):
    (script := tmp_path / "loop.py").write_text(
        "from bochner._compute.jit import compiled\n"
        "@compiled\ndef twice(x): return 2 * x\n"
        "assert twice(2) == 4"
    )
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DISABLE_JIT": "0"}
    subprocess.run([sys.executable, script], env=env, check=True)
    (cached,) = tmp_path.rglob(f"*.{ending}")
    cached.write_bytes(b"")
    subprocess.run([sys.executable, script], env=env, check=True)
    assert cached.stat().st_size


def test_patterns_reach_the_commands_unexpanded_on_windows(monkeypatch):
    import bochner.cli

    seen = {}
    monkeypatch.setattr(bochner.cli, "app", lambda args, **options: seen.update(options))
    bochner.cli.main([])
    assert seen["windows_expand_args"] is False


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "model").touch()
    path.chmod(mode)
    with replacing(path) as stream:
        assert os.fstat(stream.fileno()).st_mode & 0o777 == mode
        stream.write(b"new")
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (mode, b"new")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@posix
def test_termination_while_saving_leaves_only_the_old_file(tmp_path):
    (tmp_path / "model").write_text("old")
    script = """if True:
        import signal
        from bochner._files import replacing
        with replacing("model") as stream:
            stream.write(b"new")
            signal.raise_signal(signal.SIGTERM)"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -15
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"model": "old"}


def test_a_negative_bag_id_stays_a_number(cli, runs):
    cli("fit", "runs/a.csv", "--bag", "bag", "--label", "y", "-o", "model")
    predictions = pd.read_csv(io.StringIO(cli("predict", "model", "runs/b.csv")[1]))
    assert predictions["bag"].tolist() == [*range(-5, 5)]


def test_text_with_line_breaks_stays_in_its_row(tmp_path, capsys, monkeypatch):
    rows = [["a\nb", "-5"], ["c\rd", "-1+1"]]
    write_csv(tmp_path / "t.csv", ["p_x\ny", "n"], rows)
    with open(tmp_path / "t.csv", newline="") as stream:
        assert [*csv.reader(stream)] == [["p_x\ny", "n"], rows[0], ["c\rd", "'-1+1"]]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_csv(None, ["p_x\ny", "n"], rows)
    assert len(capsys.readouterr().out.splitlines()) == 3


def test_letters_that_no_font_has_cost_one_note():
    style._other_font.cache_clear(), style._mention_boxes.cache_clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for name in ("温度 \U00013000", "気圧 \U0001e800"):
            figure, axes = style.figure()
            axes[0, 0].set(title=style.label(name), xticks=[0], xticklabels=[name[::-1]])
            figure.savefig(io.BytesIO(), format="png")
    assert len(caught) <= 1
    assert all("No installed font" in str(each.message) for each in caught)
