"""The commands `fit`, `predict` and `evaluate`."""

import typer

commands = typer.Typer()
