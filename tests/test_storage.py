import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bochner as bo
from bochner.data.bags import Layout
from bochner.kernels import Gaussian, Matern

FORMAT_1 = Path(__file__).parent / "fixtures" / "format1-regressor.npz"


def example():
    """Bags that need no generator, so that they are the same in every version of NumPy."""
    row = np.arange(240)
    bag = row // 12
    table = {"bag": bag, "x": np.sin(row) * (1 + bag / 10), "kind": np.where(row % 3, "p", "q")}
    return bo.Bags.from_frame(table | {"y": bag / 10 + np.sin(5 * bag) / 2}, by="bag", label="y")


def rewrite(path, change):
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.fixture
def saved(tmp_path):
    bo.save(bo.FourierFeatures(n_frequencies=4, random_state=0).fit(example()), tmp_path / "f.npz")
    return tmp_path / "f.npz"


@pytest.mark.parametrize(
    ("model", "y", "method"),
    [
        (bo.BagRegressor(noise=1, kernel=Matern(nu=2.5)), None, "predict_interval"),
        (bo.BagRegressor(random_state=np.random.RandomState(0)), None, "contributions"),
        (bo.BagClassifier(), np.repeat(np.array(["é", "b"], object), 10), "predict_proba"),
        (bo.PhaseFeatures(center=True), None, "transform"),
    ],
)
def test_a_loaded_model_answers_identically(tmp_path, model, y, method):
    bo.save(model.set_params(n_frequencies=16).fit(example(), y), tmp_path / "model")
    loaded = bo.load(tmp_path / "model")
    assert_array_equal(getattr(loaded, method)(example()), getattr(model, method)(example()))
    assert (loaded.kernel, loaded.inputs_) == (model.kernel, model.inputs_)


def test_a_file_of_format_1_still_predicts():
    low, high = bo.load(FORMAT_1).predict_interval(example()[[2, 17]])
    assert_allclose([low, high], [[-0.3974, 1.2847], [0.2549, 1.9371]], atol=1e-3)


def test_fields_keep_their_types(tmp_path):
    cargo = {1: [np.array([1j]), (np.float32(0.5), None, 2j, np.inf)], "type": {"array": "0"}}
    bo.save(replace(Layout(("a",)), left_out=cargo), tmp_path / "f")
    assert bo.load(tmp_path / "f").left_out == cargo


def test_damage_anywhere_is_an_error_or_harmless(saved):
    whole, expected = saved.read_bytes(), bo.load(saved).transform(example())
    cut = [whole[:n] for n in (0, 10, len(whole) // 2, len(whole) - 5)]
    flipped = [whole[:i] + bytes([whole[i] ^ 16]) + whole[i + 1 :] for i in range(0, len(whole), 7)]
    messages = []
    for content in cut + flipped:
        saved.write_bytes(content)
        try:
            assert_array_equal(bo.load(saved).transform(example()), expected)
        except bo.InputError as error:
            messages.append(str(error))
    assert len(messages) > 0.7 * len(flipped)
    assert all("f.npz' is damaged" in message for message in messages)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(bochner_format=4), "has format 4.*Upgrade"),
        (lambda header, _: header["content"].update(type="Popen"), "'Popen'.*does not know"),
        (lambda _, arrays: arrays.update({"0": np.array([{}], object)}), "damaged"),
    ],
)
def test_newer_and_foreign_files_are_refused(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(bo.InputError, match=message):
        bo.load(saved)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def fill_the_disk(stream, **arrays):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    for thing, message in [([], "list cannot"), (bo.BagRegressor(), "not fitted")]:
        with pytest.raises(bo.InputError, match=message):
            bo.save(thing, saved)
    with pytest.raises(OSError, match="No space"):
        bo.save(Gaussian(), saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_loading_imports_only_what_the_file_holds(tmp_path):
    bo.save(Layout(("a",)), tmp_path / "f")
    code = "import sys, bochner; bochner.load(sys.argv[1]); assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "f"], check=True)
