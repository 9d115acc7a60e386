"""The public surface. Programs rest on `stored/surface.txt`: add lines to it, but never change or remove one."""

import inspect
from dataclasses import fields
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import pytest
import typer

import pitviper
from pitviper.adapters.got10k import Got10kTracker
from pitviper.cli import app


def parameters(name, function):
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        where = "by name" if one.kind == one.KEYWORD_ONLY else f"at {place}"
        yield f"{name}({one.name}) {where}" + ("" if one.default is one.empty else f" = {one.default!r}")


def python_lines():
    for name, thing in {
        **{name: getattr(pitviper, name) for name in pitviper.__all__},
        "Got10kTracker": Got10kTracker,
    }.items():
        yield name
        if name not in ("InputError", "InputWarning", "Reader"):
            yield from parameters(name, thing)
        members = {**vars(thing), **getattr(thing, "__annotations__", {})} if inspect.isclass(thing) else {}
        for member in (member for member in members if not member.startswith("_")):
            yield f"{name}.{member}"
            if inspect.isfunction(members[member]):
                yield from parameters(f"{name}.{member}", members[member])


def choices(hint):
    return get_args(hint) if get_origin(hint) is Literal else [word for one in get_args(hint) for word in choices(one)]


def command_lines():
    root = typer.main.get_command(app)
    yield from (f"pitviper {word}" for one in root.params for word in one.opts)
    for name, command in root.commands.items():
        hints = get_type_hints(command.callback)
        for one in command.params:
            yield from (
                f"pitviper {name} {word}" + " required" * one.required for word in one.opts + one.secondary_opts
            )
            yield from (f"pitviper {name} {one.opts[0]} {word}" for word in choices(hints[one.name]))


def setting_lines():
    catalogue = pytest.importorskip("pitviper.nets.weights")
    yield from (f"--network {name}" for name in catalogue.NETWORKS)
    for name in ("adtrack", "hift"):
        yield from (f"--network {name} --set {field.name}" for field in fields(catalogue.NETWORKS[name]))


def promised(settings):
    lines = (Path(__file__).parent / "stored/surface.txt").read_text().splitlines()
    return [line for line in lines if line.startswith("--network") == settings]


def test_the_public_surface_is_the_one_that_is_promised():
    assert sorted([*python_lines(), *command_lines()]) == promised(settings=False)


def test_the_networks_settings_are_those_that_are_promised():
    assert sorted(setting_lines()) == promised(settings=True)
