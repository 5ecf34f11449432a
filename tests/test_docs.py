"""Each page's `python` blocks run in order, in an empty folder. `py` blocks are only shown."""

import re
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    )
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
PUBLIC_DATA = (
    "cells/bcr_xl.parquet",
    "two_sample/cytof_replicates.parquet",
    "two_sample/magic.parquet",
    "two_sample/nir_tablets.parquet",
    "designs/flights_2013.parquet",
    "models/video_incidents.parquet",
)


@pytest.mark.parametrize("name", [name for name, code in PAGES.items() if code])
def test_the_page_runs(name, tmp_path, monkeypatch, request):
    for file in PUBLIC_DATA:
        if Path(file).name in PAGES[name]:
            shutil.copy(request.getfixturevalue("data") / file, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", page := ModuleType("__main__"))
    exec(compile(PAGES[name], name, "exec"), vars(page))
