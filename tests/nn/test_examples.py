"""The PyTorch examples run, and show what they say they do."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch


@pytest.fixture
def run(monkeypatch, capsys):
    """Run an example with --quick. Gives the numbers in each row of its table, by name."""

    def table(name):
        monkeypatch.setattr(sys, "argv", [name, "--quick"])
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))
        rows = re.findall(r"^(\w.*?)((?: +[\d.]+)+)$", capsys.readouterr().out, re.MULTILINE)
        return {title: [float(cell) for cell in cells.split()] for title, cells in rows}

    threads = torch.get_num_threads()
    yield table
    torch.set_num_threads(threads)


def test_the_generator_beats_a_gaussian_and_the_invariant_loss_removes_noise(run):
    found = run("generator.py")
    assert found["clean data: MMDLoss"][0] < found["clean data: fitted Gaussian"][0] / 3
    assert found["noisy data: noise-invariant loss"][1] < found["noisy data: MMDLoss"][1] / 2


def test_digits_change_class_and_look_more_real_than_with_the_baselines(run):
    found = run("digits.py")
    share, distance, _ = found.pop("witness, learned features")
    assert found["unchanged"][0] < 0.05 < 0.7 < share
    assert distance < min(row[1] for row in found.values())
