"""Describes the public interface of the occrl that is installed. As a script, it prints that."""

import dataclasses
import importlib.util
import inspect
import json

import typer.main

PACKAGES = (
    "",
    ".attention",
    ".cli",
    ".data",
    ".detection",
    ".experiments",
    ".factors",
    ".matching",
    ".metrics",
    ".objects",
    ".training",
)


def parameters(function):
    """Each is its name, its kind, and its default if it has one."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [_default(p.default)])]
        for p in found
    ]


def _default(value):
    # A section of a configuration may gain settings. Those that it had are listed apart.
    return type(value).__name__ if dataclasses.is_dataclass(value) else repr(value)


def _members(kind):
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("occrl"):
            for name, member in vars(base).items():
                member = getattr(member, "__func__", member)
                if not name.startswith("_"):
                    yield name, parameters(member) if inspect.isfunction(member) else []


def describe():
    from occrl.cli import app

    calls, tuples = {}, {}
    for package in (f"occrl{name}" for name in PACKAGES):
        if importlib.util.find_spec(package):
            module = importlib.import_module(package)
            for name in module.__all__:
                value, whole = getattr(module, name), f"{package}.{name}"
                calls[whole] = parameters(value)
                if isinstance(value, type):
                    calls |= {f"{whole}.{member}": each for member, each in _members(value)}
                if hasattr(value, "_fields"):
                    tuples[whole] = list(value._fields)
    commands = {
        name: [[p.param_type_name, p.required, *p.opts, *p.secondary_opts] for p in command.params]
        for name, command in typer.main.get_command(app).commands.items()
    }
    return {"calls": calls, "tuples": tuples, "commands": commands}


if __name__ == "__main__":
    parts = (
        f'"{part}": {{\n' + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in rows.items()) + "\n}"
        for part, rows in describe().items()
    )
    print("{" + ",\n".join(parts) + "}")
