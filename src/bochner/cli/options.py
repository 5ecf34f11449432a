"""Options that several commands share, so that each has one name and one help text."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bochner._errors import InputError
from bochner._files import check_kind

Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Seed = Annotated[int, Option(min=0, help="Seed of the random draws.")]
Jobs = Annotated[int | None, Option(help="Threads to use. By default, one for each core.")]
Resamples = Annotated[
    int | None, Option(help="Resamples behind each p-value: 999, and more if it is borderline.")
]
Alpha = Annotated[float, Option(help="The false-alarm rate that you accept.")]
Columns = Annotated[
    list[str] | None, Option(metavar="NAMES", help="Use only these columns, such as a,b,c.")
]
Exclude = Annotated[list[str] | None, Option(metavar="NAMES", help="Leave these columns out.")]
Paired = Annotated[
    str | None,
    Option(metavar="[NAMES]", help="Match rows by these keys or, with none, by their position."),
]
Groups = Annotated[
    list[str] | None, Option(metavar="NAMES", help="Resample whole donors or sites, named here.")
]
Independent = Annotated[
    bool, Option("--independent", help="Take the rows as independent, whatever the data suggests.")
]
BlockLength = Annotated[
    str | None, Option(metavar="N|auto", help="For time series: resample blocks of rows.")
]
Segments = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="Look within each level of these columns, such as a cell type."),
]
NoSegments = Annotated[
    bool, Option("--no-segments", help="Do not search for changes in a part of the rows.")
]
Strata = Annotated[
    list[str] | None, Option(metavar="NAMES", help="Test within the sites or batches named here.")
]
Weights = Annotated[str | None, Option(metavar="COLUMN", help="The column of sampling weights.")]
Time = Annotated[
    str | None, Option(metavar="COLUMN", help="The column of dates by which to cut into periods.")
]
Every = Annotated[
    str | None,
    Option(metavar="PERIOD", help="hour, day (the default), week, month, or a number of rows."),
]
Zone = Annotated[
    str | None,
    Option(metavar="NAME", help="Cut periods in this zone, such as Europe/Berlin, not the data's."),
]


def split_names(values: list[str] | None) -> list[str] | None:
    """Split lists of names at commas. A name with a comma goes in double quotes, as in CSV."""
    import csv

    return (
        [name for row in csv.reader(values, skipinitialspace=True) for name in row]
        if values
        else None
    )


def chosen(columns: list[str] | None, exclude: list[str] | None) -> dict[str, Any]:
    return {"columns": split_names(columns), "exclude": split_names(exclude)}


def parse_block_length(value: str | None) -> int | str | None:
    return int(value) if value and value.isdecimal() else value


def split_groups(values: list[str] | None, independent: bool) -> Any:
    """Return the columns of --groups, or False for --independent."""
    if independent and values:
        raise InputError("Give --groups or --independent, not both.")
    return False if independent else split_names(values)


def split_segments(values: list[str] | None, no_segments: bool) -> list[str] | bool:
    """Return the columns of --segments, or else whether to search."""
    if no_segments and values:
        raise InputError("Give --segments or --no-segments, not both.")
    return split_names(values) or not no_segments


def split_paired(value: str | None) -> list[str] | bool:
    """Return the keys of --paired, or whether it stood alone."""
    return value is not None and (split_names([value]) or True)


def check_output(output: Path | None, *inputs: str | Path | None, kind: str | None = None) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input.

    An input is a file, a folder or a pattern. A file of another `kind` is refused too.
    """
    if output is None:
        return
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(
            f"Cannot write {str(output)!r}: it must be a file in a folder that exists."
        )
    from bochner.data.files.formats import covers

    if output.is_file() and any(each is not None and covers(each, output) for each in inputs):
        raise InputError(f"{str(output)!r} is an input. Choose another name for the output.")
    if kind:
        check_kind(output, kind)


def check_picture(output: Path | None, *inputs: str | Path | None) -> None:
    check_output(output, *inputs)
    if output and output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot must end in one of .png, .svg or .pdf; got {output.name!r}.")
