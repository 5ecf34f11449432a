"""The command `prototypes`."""

import typer

commands = typer.Typer()
