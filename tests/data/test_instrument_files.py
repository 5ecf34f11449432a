"""Cytometers' files, MATLAB's, AnnData's and Excel's, as they really come."""

import io
import struct
from dataclasses import replace
from datetime import time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

import bochner as bo
from bochner._errors import InputError
from bochner.data.columns import kind_of
from bochner.data.table import About

pytest.importorskip("flowio")
anndata, h5py = pytest.importorskip("anndata"), pytest.importorskip("h5py")

EVENTS = np.random.default_rng(0).integers(1000, size=(200, 2))


def fcs(events=EVENTS, *, bits=16, order="little", slip=0, linked=False, **keywords):
    """Return an FCS data set of whole numbers, whose end is misstated by `slip` bytes."""
    content = b"".join(int(value).to_bytes(bits // 8, order) for value in events.ravel())
    end = 1000 + len(content) - 1 + slip
    text = {"BYTEORD": "1,2,3,4" if order == "little" else "4,3,2,1", "DATATYPE": "I", "MODE": "L"}
    text |= {"PAR": 2, "TOT": len(events), "BEGINDATA": 1000, "ENDDATA": end}
    text |= {"NEXTDATA": linked * (1000 + len(content))}
    for j, name in enumerate(["FSC", "FL1"], 1):
        text |= {f"P{j}N": name, f"P{j}B": bits, f"P{j}R": 1024, f"P{j}E": "0,0"}
    written = "|" + "".join(f"${key}|{value}|" for key, value in (text | keywords).items())
    head = "FCS3.1    " + "".join(f"{n:8}" for n in (58, 57 + len(written), 1000, end, 0, 0))
    return (head + written).ljust(1000).encode() + content


@pytest.fixture
def save(tmp_path):
    def save(content, name="t.fcs"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "oddity",
    [
        {"bits": 24},
        {"bits": 24, "order": "big"},
        {"bits": 32, "order": "big"},
        {"slip": 1},
        {"slip": -7},
        {"TIMESTEP": "xxxx"},
        {"TIMESTEP": " "},
        {"events": EVENTS + 1024},
    ],
    ids=lambda oddity: str([*oddity]),
)
def test_an_odd_fcs_file_is_read(save, oddity):
    assert_array_equal([*bo.read_table(save(fcs(**oddity))).columns.values()], EVENTS.T)


def test_an_fcs_file_may_hold_several_data_sets(save):
    path = save(fcs(linked=True) + fcs(EVENTS[:7]), "t.LMD")
    assert [len(bo.read_table(path, sheet=sheet)) for sheet in (None, 2)] == [200, 7]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (fcs(TOT=300), "cut short"),
        (fcs(DATATYPE="A"), "Export it"),
        (fcs(MODE="U"), "histograms"),
        (fcs(MODE="C"), "histograms"),
    ],
    ids=["short", "text", "U", "C"],
)
def test_a_refusal_names_no_option_that_bochner_lacks(save, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        bo.read_table(save(content))
    assert "=" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("miltenyi_fcs31.fcs", (10_000, 19)),
        ("cytek_24bit.fcs", (23_126, 8)),
        ("coulter.lmd", (18_110, 8)),
        ("facscalibur_fcs2.fcs", (37_395, 8)),
    ],
)
def test_real_fcs_files_are_read(data, name, shape):
    table = bo.read_table(data / "formats" / name)
    assert (len(table), len(table.names)) == shape
    assert table.complete().all()


@pytest.mark.parametrize("name", ["TIME", "HDR-T"])
def test_a_cytometers_clock_is_no_measurement(save, name):
    assert kind_of(bo.read_table(save(fcs(P2N=name, P2S="ticks")))[name]) == "times"


def test_a_real_cytometers_clocks_are_left_out(data):
    table = bo.read_table(data / "formats" / "miltenyi_fcs31.fcs")
    result = bo.compare(table.take(slice(2000)), table.take(slice(-2000, None)), rng=0)
    assert {"Time", "HDR-CE", "HDR-SE"} <= set(result.left_out)


def test_channels_are_matched_by_detector_if_one_file_has_no_stains(save, tmp_path):
    stained, bare = save(fcs(P2S="CD4"), "a.fcs"), save(fcs(EVENTS // [1, 2]), "b.fcs")
    sketches = [(bo.sketch(stained, rng=0), bare), (bo.sketch(bare, rng=0), stained)]
    for pair in [(stained, bare), (bare, stained), *sketches]:
        result = bo.compare(*pair, rng=0)
        assert (result.verdict, result.left_out) == ("signal_differs", {})
    assert bo.read_table(tmp_path).names == ("FSC", "CD4")
    assert bo.compare(stained, bare, columns="FL1", rng=0).verdict == "signal_differs"
    assert bo.compare(stained, bare, exclude="FL1", rng=0).pvalue == 1
    other = bo.compare(stained, save(fcs(P2S="CD8"), "c.fcs"), rng=0)
    assert set(other.left_out) == {"CD4", "CD8"}


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"P1E": "4,1"}, 10 ** (4 * EVENTS[:, 0] / 1024)),
        ({"P1E": "4,0"}, 10 ** (4 * EVENTS[:, 0] / 1024)),
        ({"P1E": "2,0.5", "P1R": 1000}, 0.5 * 10 ** (2 * EVENTS[:, 0] / 1000)),
        ({"P1E": "4,1", "P1G": 8}, 10 ** (4 * EVENTS[:, 0] / 1024)),
        ({"P1G": 8}, EVENTS[:, 0] / 8),
    ],
)
def test_channels_are_read_as_scale_values(save, keywords, expected):
    table = bo.read_table(save(fcs(**keywords)))
    assert_allclose(table["FSC"], expected)
    assert_array_equal(table["FL1"], EVENTS[:, 1])


def test_one_population_is_the_same_however_it_was_amplified(save):
    a = save(fcs(P1E="4,1"), "a.fcs")
    b = save(fcs(EVENTS * [2, 4], P1E="8,1", P1R=4096, P2G=4, P2R=4096), "b.fcs")
    assert bo.compare(a, b, rng=0).pvalue == 1


def test_a_sketch_of_stored_values_is_not_set_against_scale_values(save):
    linear, logarithmic = save(fcs(), "a.fcs"), save(fcs(P1E="4,1"), "b.fcs")
    stored = replace(bo.sketch(linear, rng=0), details={"FSC": About(detector="FSC", gain=1.0)})
    assert bo.compare(stored, linear, rng=0).verdict == "no_difference"
    with pytest.raises(InputError, match="Make the sketch again"):
        bo.compare(stored, logarithmic, rng=0)


def test_each_channel_may_have_its_own_type(save):
    events = np.c_[EVENTS[:, 0], EVENTS[:, 1].astype("f4").view("u4")]
    table = bo.read_table(save(fcs(events, bits=32, DATATYPE="F", P1DATATYPE="I")))
    assert_array_equal([*table.columns.values()], EVENTS.T)


def matlab_object(name, kind):
    """Return a variable as MATLAB saves a table or a string: a reference to its own subsystem."""

    def element(code, content):
        return struct.pack("<II", code, len(content)) + content + bytes(-len(content) % 8)

    scipy.io.savemat(stream := io.BytesIO(), {"r": np.uint32([[0xDD000000, 2, 1, 1, 1, 1]])})
    words = b"".join(element(1, word) for word in (name, b"MCOS", kind))
    return element(14, element(6, struct.pack("<II", 17, 0)) + words + stream.getvalue()[128:])


def test_matlab_arrays_are_read_beside_tables_and_strings(save):
    scipy.io.savemat(stream := io.BytesIO(), {"X": EVENTS})
    objects = matlab_object(b"T", b"table") + matlab_object(b"s", b"string")
    table = bo.read_table(save(stream.getvalue() + objects, "t.mat"))
    assert_array_equal([*table.columns.values()], EVENTS.T)
    with pytest.raises(InputError, match="writetable"):
        bo.read_table(save(stream.getvalue()[:128] + objects, "t.mat"))


def test_only_the_matrix_asked_for_is_read_from_h5ad(tmp_path):
    x = EVENTS.astype(float)
    layers = {"double": 2 * x, "broken": x}
    anndata.AnnData(x, layers=layers).write_h5ad(path := tmp_path / "t.h5ad")
    with h5py.File(path, "r+") as file:
        file["layers/broken"].attrs["encoding-type"] = "unreadable"
    assert_array_equal(bo.read_table(path)["1"], x[:, 1])
    assert_array_equal(bo.read_table(path, sheet="double")["1"], 2 * x[:, 1])


def test_a_frame_in_obsm_is_matched_by_name(tmp_path):
    frame = pd.DataFrame(EVENTS * [1, 9], [*map(str, range(200))], ["u", "v"])
    for name in ("uv", "vu"):
        cells = anndata.AnnData(obs=frame[[]], obsm={"m": frame[[*name]]})
        cells.write_h5ad(tmp_path / f"{name}.h5ad")
    result = bo.compare(*tmp_path.iterdir(), read_options={"sheet": "m"}, rng=0)
    assert (result.pvalue, set(result.columns)) == (1, {"u", "v"})
    with pytest.raises(InputError, match="--sheet: 'obs', 'm'"):
        bo.read_table(tmp_path / "uv.h5ad")


def test_a_real_h5ad_file_is_read(data):
    table = bo.read_table(data / "formats" / "pbmc68k_reduced.h5ad", text="bulk_labels")
    assert (len(table), len(table.names), len(table["bulk_labels"].levels)) == (700, 766, 10)


@pytest.mark.parametrize("gap", ["NA", "-", None])
def test_excel_durations_may_have_a_word_for_a_gap(tmp_path, gap):
    book = openpyxl.Workbook()
    for i, cell in enumerate(["took", timedelta(minutes=5), gap, timedelta(hours=30)]):
        book.active.append([cell, i or "n"])
    book.save(path := tmp_path / "t.xlsx")
    table = bo.read_table(path)
    assert_array_equal(table["took"], [300, np.nan, 108_000])
    assert table.about("took").unit == "duration"


def test_excel_minutes_and_seconds_are_durations_and_clock_times_are_not(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["lap", "start"])
    for row in [(time(0, 5, 30), time(0, 30)), ("NA", time(9)), (time(0, 45, 1), time(18))]:
        book.active.append(row)
    book.save(path := tmp_path / "t.xlsx")
    table = bo.read_table(path)
    assert_array_equal(table["lap"], [330, np.nan, 2701])
    assert (table.about("lap").unit, kind_of(table["start"])) == ("duration", "times")


NESTED = pd.DataFrame(
    {"site": np.repeat(["north", "south"], 6), "year": np.tile(np.repeat([2023, 2024], 3), 2)}
).assign(plot=[*"abc"] * 4, u=EVENTS[:12, 0] / 7, v=EVENTS[:12, 1] / 7)


def test_merged_cells_are_repeated_down_their_rows(tmp_path):
    NESTED.set_index(["site", "year", "plot"]).to_excel(path := tmp_path / "t.xlsx", startrow=2)
    book = openpyxl.load_workbook(path)
    book.active["A1"] = "Field trial"
    book.active.merge_cells("A1:E1")
    book.save(path)
    table = bo.read_table(path)
    pd.testing.assert_frame_equal(pd.DataFrame({n: table[n].tolist() for n in table.names}), NESTED)


@pytest.mark.parametrize("index", [["site"], ["site", "year", "plot"]])
def test_merged_tiers_of_a_header_tell_its_names_apart(tmp_path, index):
    summary = NESTED.groupby(index)[["u", "v"]].agg(["min", "max"])
    summary.to_excel(path := tmp_path / "t.xlsx")
    table = bo.read_table(path)
    assert table.names == (*index, "u min", "u max", "v min", "v max")
    assert table["site"].tolist() == [*summary.index.get_level_values("site")]
    assert_allclose(table["v max"], summary["v", "max"])


def test_a_name_may_span_both_rows_of_a_header(tmp_path):
    book = openpyxl.Workbook()
    for row in [["pet", "mass", None], [None, "before", "after"], ["a", 1.5, 2.5], ["b", 3.5, 4.5]]:
        book.active.append(row)
    for cells in ("A1:A2", "B1:C1"):
        book.active.merge_cells(cells)
    book.save(path := tmp_path / "t.xlsx")
    table = bo.read_table(path)
    assert (table.names, table["after"].tolist()) == (("pet", "before", "after"), [2.5, 4.5])
