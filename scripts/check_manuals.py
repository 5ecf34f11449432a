"""Run the programs of each released manual against the code of today.

    python scripts/check_manuals.py [PAGE ...]

A page's `python` blocks run in order, in a process and an empty folder of their own. The manuals
come from git, so a shallow clone will not do. A page that reads a public data set is skipped unless
that lies in ../shared/data, or in the folder that --data names.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RELEASES = ("f23f84e", "db5ce0d")
PUBLIC_DATA = (
    "two_sample/cytof_replicates.parquet",
    "two_sample/nir_tablets.parquet",
    "designs/flights_2013.parquet",
)


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", "-C", ROOT, *arguments], encoding="utf-8")


def programs(release: str) -> Iterator[tuple[str, str]]:
    """Give each page of a release's manual that has a program, and the program."""
    for page in git("ls-tree", "-r", "--name-only", release, "README.md", "docs").splitlines():
        text = git("show", f"{release}:{page}") if page.endswith(".md") else ""
        if blocks := re.findall(r"^```python\n(.*?)^```", text, re.S | re.M):
            yield page, "\n".join(blocks)


def run(program: str, files: list[Path]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            shutil.copy(file, folder)
        Path(folder, "page.py").write_text(program, "utf-8")
        command = [sys.executable, "-X", "utf8", "page.py"]
        return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pages", nargs="*", help="only these, such as docs/instruments.md")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    arguments = parser.parse_args()
    outcomes: dict[str, str] = {}  # by program, since releases share some
    for release in RELEASES:
        for page, program in programs(release):
            if arguments.pages and page not in arguments.pages:
                continue
            files = [arguments.data / file for file in PUBLIC_DATA if Path(file).name in program]
            if not all(file.is_file() for file in files):
                outcomes[program] = "skipped: its data set is not here"
            elif program not in outcomes:
                done = run(program, files)
                outcomes[program] = f"FAILED\n{done.stderr}" if done.returncode else "ok"
            print(release, page, outcomes[program], flush=True)
    if not outcomes:
        parser.error("no released page of that name has a program")
    return any(each.startswith("FAILED") for each in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
