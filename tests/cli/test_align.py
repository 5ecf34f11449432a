"""`bochner align`, and the flags for instruments."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose


@pytest.fixture
def files(tmp_path):
    """The same 2,000 specimens, which the source reads as 3 + 2u."""
    rng = np.random.default_rng(0)
    rows = {"id": [f"{i:05}" for i in range(2000)], "u": rng.exponential(size=2000).round(4)}
    reference = pd.DataFrame(rows | {"remark": rng.choice(["=1+1", "a, b"], 2000)})
    reference.to_csv(tmp_path / "reference.csv", index=False)
    reference.assign(u=3 + 2 * reference.u).to_csv(tmp_path / "source.csv", index=False)
    return tmp_path / "source.csv", tmp_path / "reference.csv"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("flags", [[], ["--paired", "id", "--method", "linear"], ["--paired"]])
def test_it_writes_the_aligned_rows_beside_the_other_columns(cli, files, tmp_path, name, flags):
    status, out, _ = cli("align", *files, "-o", tmp_path / name, *flags)
    assert (status, "2,000 rows" in out) == (0, True)
    text = name.endswith("csv")
    found = pd.read_csv(tmp_path / name, dtype=str) if text else pd.read_parquet(tmp_path / name)
    expected = pd.read_csv(files[1], dtype={"id": str})
    assert_allclose(found.u.astype(float), expected.u, atol=0.02)
    assert found.id.tolist() == expected.id.tolist()
    assert set(found.remark) == {"'" * text + "=1+1", "a, b"}


def test_a_saved_map_serves_later_files(cli, files, tmp_path):
    later, first, second = (tmp_path / name for name in ("later.parquet", "1.csv", "2.csv"))
    pd.DataFrame({"n": [7, 8, 9], "u": [3, 5, None]}).to_parquet(later)
    cli("align", *files, "--apply", later, "-o", first, "--save", tmp_path / "map")
    assert cli("align", later, tmp_path / "map", "-o", second)[0] == 0
    assert first.read_text() == second.read_text()
    assert_allclose(pd.read_csv(second), [[7, 0], [8, 1], [9, np.nan]], atol=0.02)


def test_it_never_writes_over_an_input(cli, files):
    before = [path.read_bytes() for path in files]
    assert [cli("align", *files, "-o", path)[0] for path in files] == [2, 2]
    assert [path.read_bytes() for path in files] == before


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--tolerance 0.3", 1),
        ("--tolerance 0.15 --allow offset", 1),
        ("--tolerance 0.3 --allow Offset,gain", 0),
        ("--tolerance u=0.3 --allow u=offset --allow u=gain", 0),
        ("--tolerance much", 2),
        ("--tolerance 0.3 --allow offset --allow u=gain", 2),
        ("", 2),
    ],
)
def test_a_gate_on_the_tolerance(cli, files, flags, status):
    found, out, _ = cli("compare", *files, "--fail-on", "tolerance", "--json", *flags.split())
    assert found == status
    assert status == 2 or json.loads(out)["within_tolerance"] is (status == 0)
