"""The `alula` command. Each command imports what it needs when it runs, which keeps `--help` quick."""

import pkgutil
from importlib import import_module

import typer

app = typer.Typer(
    help="Train a multirotor controller, compile it for a flight controller, and prove it in the loop.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# A file here is a command of its own name: a function `command`, or a group `app`.
for _found in pkgutil.iter_modules(__path__):
    _file = import_module(f"{__name__}.{_found.name}")
    if hasattr(_file, "command"):
        app.command(_found.name)(_file.command)
    elif hasattr(_file, "app"):
        app.add_typer(_file.app, name=_found.name)
