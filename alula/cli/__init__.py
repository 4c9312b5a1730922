"""The `alula` command. Each command imports what it needs when it runs, which keeps `--help` quick."""

from importlib import import_module

import typer

# Each is a file here, with a function `command` or a group `app`. Help lists them in this order.
_COMMANDS = (
    *("demo", "doctor", "identify", "propeller"),
    *("train", "eval", "list", "wait", "sweep", "tune", "codesign", "render", "view", "record", "plot"),
    *("compile", "pretrained", "verify", "hil"),
    *("preflight", "fly", "excite", "report"),
    *("vehicle", "track", "mission"),
)

app = typer.Typer(
    help="Train a multirotor controller, compile it for a flight controller, prove it in the loop, and fly it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in _COMMANDS:
    _file = import_module(f"{__name__}.{_name}")
    if hasattr(_file, "app"):
        app.add_typer(_file.app, name=_name)
    else:
        app.command(_name)(_file.command)
