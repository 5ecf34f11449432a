"""Options that several commands share, so that each has one name and one help text."""

from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Seed = Annotated[int, Option(min=0, help="Seed of the random draws.")]
Jobs = Annotated[int | None, Option(help="Threads to use. By default, one for each core.")]
Resamples = Annotated[int, Option(help="Resamples behind each p-value.")]
Alpha = Annotated[float, Option(help="The false-alarm rate that you accept.")]
Columns = Annotated[
    list[str] | None, Option(metavar="NAMES", help="Use only these columns, such as a,b,c.")
]
Exclude = Annotated[list[str] | None, Option(metavar="NAMES", help="Leave these columns out.")]


def split_names(values: list[str] | None) -> list[str] | None:
    """Split lists of names at commas. A name with a comma goes in double quotes, as in CSV."""
    import csv

    return (
        [name for row in csv.reader(values, skipinitialspace=True) for name in row]
        if values
        else None
    )
