"""The command `independence`."""

import typer

commands = typer.Typer()
