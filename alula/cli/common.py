"""What every command shares: settings in, one result out, and one message when it cannot be had."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Settings = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, as in seed=1 world.wind_m_s=4.")
]
Detach = Annotated[bool, typer.Option("--detach", help="Go on in the background. `alula wait` tells how it ended.")]
_MAX_VALUES = 10_001  # one more than a sweep takes, so that it refuses them


@dataclass
class Result:
    text: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    passed: bool = True


def detached(key: str, directory: Path, is_named: bool) -> Result:
    """Start the present command again in the background. Unless `is_named`, its words do not yet give the directory."""
    from alula.train.process import LOG, detach

    command, *rest = (word for word in sys.argv[1:] if word not in ("--detach", "--json"))
    pid = detach([command, *([] if is_named else [f"--out={directory}"]), *rest], directory)
    text = f"Running as process {pid}, with its log in {directory / LOG}.\n  alula wait {shlex.quote(str(directory))}"
    return Result(text, {key: str(directory), "pid": pid, "log": str(directory / LOG)})


def destination(out: Path | None, resume: Path | None) -> Path:
    from alula.errors import AlulaError
    from alula.files import timestamped

    if resume and out:
        raise AlulaError("What is resumed stays where it is, so --out does not go with --resume.")
    return resume or out or timestamped(Path("runs"))


def parse_settings(words: list[str] | None) -> dict[str, Any]:
    import yaml
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    from alula.errors import AlulaError

    settings = OmegaConf.create()
    for word in words or []:
        key, equals, value = word.partition("=")
        if not (key and equals and value):
            raise AlulaError(f"'{word}' is not a setting. Write key=value with no spaces, as in seed=1.")
        try:
            # A path may hold characters that mean something in YAML.
            is_path = key in ("vehicle", "task", "track", "start_from") and value != "null"
            settings.merge_with({key: value} if is_path else OmegaConf.from_dotlist([word]))
        except (OmegaConfBaseException, yaml.YAMLError, TypeError, ValueError) as error:
            raise AlulaError(f"Cannot read the setting '{word}': {str(error).splitlines()[0]}.") from None
    values: Any = OmegaConf.to_container(settings)
    return dict(values)


def parse_lists(words: list[str] | None) -> dict[str, list[Any]]:
    """Settings whose values may be comma lists, or range(first, end), by their dotted keys."""
    from functools import reduce
    from operator import getitem

    from alula.errors import AlulaError

    lists: dict[str, list[Any]] = {}
    for word in words or []:
        key, equals, text = word.partition("=")
        span, texts = re.fullmatch(r"range\((?:(\d{1,18}), *)?(\d{1,18})\)", text), _split(text)
        if span:
            lists[key] = list(range(int(span[1] or 0), int(span[2]))[:_MAX_VALUES])
        elif len(texts) > 1 and not all(texts):
            raise AlulaError(f"'{word}' has an empty value. Write a list with no spaces, as in seed=1,2,3.")
        else:
            lists[key] = [reduce(getitem, key.split("."), parse_settings([key + equals + x])) for x in texts]
        if not lists[key]:
            raise AlulaError(f"'{word}' has no values. The range's end is left out, as in Python.")
    return lists


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets. A backslash keeps one, for a path."""
    parts, depth = [""], 0
    for token in re.findall(r"\\,|.", text, re.DOTALL):
        depth += (token in "[{") - (token in "]}")
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token[-1]
    return parts


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """By file descriptor, because Genesis and TVM also print from native code."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


@contextmanager
def reporting(as_json: bool) -> Iterator[list[Result]]:
    """Run a command's body, which appends its result to the list."""
    from alula.errors import AlulaError, describe_os_error

    results: list[Result] = []
    try:
        with _stdout_to_stderr():
            yield results
    except AlulaError as error:
        message, code = str(error), error.exit_code
    except OSError as error:
        message, code = describe_os_error(error), 2
    except KeyboardInterrupt:
        message, code = "Stopped.", 130
    else:
        (result,) = results
        print(json.dumps(result.values) if as_json else result.text)
        raise typer.Exit(0 if result.passed else 1)
    print(message, file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    raise typer.Exit(code)
