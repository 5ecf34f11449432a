"""Pins the public names, signatures and flags. Run this file to rewrite interface.txt."""

import inspect
import re
from dataclasses import fields, is_dataclass
from pathlib import Path

import typer

import bochner
from bochner.cli import app

PINNED = Path(__file__).with_name("interface.txt")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(
        [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    )


def documented_fields(result):
    """Those in backticks, or that head an entry under "Attributes"."""
    text = inspect.getdoc(result)
    entries = re.findall(r"(?m)^[\w, ]+$", text.partition("Attributes")[2])
    return {*re.findall(r"`(\w+)`", text), *re.findall(r"\w+", " ".join(entries))}


def describe(name, thing):
    if not inspect.isclass(thing):
        yield f"{name}{signature(thing)}"
        return
    made_by_users = not issubclass(thing, Exception) and (
        not is_dataclass(thing) or name.startswith("bochner.kernels")
    )
    yield f"{name}{signature(thing) if made_by_users else ''}"
    own = {f.name for f in fields(thing)} if is_dataclass(thing) else set()
    hidden = set() if made_by_users else own - documented_fields(thing)
    members = dict.fromkeys(own)
    for base in thing.__mro__[::-1]:
        if base.__module__.startswith("bochner"):
            members |= vars(base)
    for key, member in sorted(members.items()):
        if not key.startswith(("_", "set_")) and key not in hidden:
            member = getattr(member, "__func__", member)
            yield f"{name}.{key}{signature(member) if inspect.isfunction(member) else ''}"


def interface():
    for module in (bochner, bochner.kernels, bochner.nn):
        for name in sorted(module.__all__):
            if not inspect.ismodule(thing := getattr(module, name)):
                yield from describe(f"{module.__name__}.{name}", thing)
                result = getattr(thing, "__annotations__", {}).get("return")
                if is_dataclass(result) and result.__name__ not in bochner.__all__:
                    yield from describe(f"{module.__name__}.{name}()", result)
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        for parameter in command.params:
            yield f"$ bochner {name} {' '.join(parameter.opts)} = {parameter.default}"


def test_the_interface_is_as_pinned():
    assert list(interface()) == PINNED.read_text().splitlines()


def test_every_public_name_is_in_the_reference():
    reference = (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8")
    documented = {line.rpartition(".")[2] for line in reference.splitlines() if line[:4] == "::: "}
    assert set(bochner.__all__) <= documented


if __name__ == "__main__":
    PINNED.write_text("\n".join(interface()) + "\n")
