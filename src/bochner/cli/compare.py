"""The command `compare`."""

import typer

commands = typer.Typer()
