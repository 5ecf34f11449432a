import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """Run an example at its small size. Gives a function from a line's start to its figures."""

    def run(name):
        monkeypatch.setattr("sys.argv", [name, "--quick"])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        lines = [line.strip() for line in capsys.readouterr().out.splitlines()]

        def figures(start):
            (line,) = (line for line in lines if line.startswith(start))
            return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", line)]

        return figures

    return run


def test_model_criticism_rejects_only_the_wrong_model(run):
    figures = run("model_criticism")
    ours, baseline = figures("one normal")
    assert ours < 0.01 < baseline
    assert figures("two normals")[0] > 0.01
    assert 2.5 < figures("too many")[0] < 3.8  # between the two kinds of eruption


def test_bags_of_patches_withstand_moved_images(run):
    figures = run("image_patches")
    assert figures("bags of patches")[1] > max(0.85, figures("baseline: SVM")[1])


def test_bags_of_word_vectors_tell_topics(run):
    assert run("word_vectors")("bags of word vectors")[0] > 0.7


def test_learned_messages_save_work_and_stay_accurate(run):
    figures = run("ep_message")
    exact, total = figures("Generated messages")
    assert exact < total / 2
    assert figures("embeddings")[0] < min(0.1, figures("baseline: never")[0])
