"""The failures that users see as one message instead of a traceback."""

from pydantic import ValidationError


class AlulaError(Exception):
    """Bad input, or something missing from this machine. The message says what to do."""

    exit_code = 2


class CheckFailedError(AlulaError):
    """The input was fine, but a check that the command ran did not pass."""

    exit_code = 1


class StoppedError(AlulaError):
    """Ctrl-C. The message says what was kept."""

    exit_code = 130


class TimedOutError(AlulaError):
    """What was waited for is still going on."""

    exit_code = 3


def require_extra(module: str, extra: str, purpose: str) -> None:
    from importlib.util import find_spec

    if not find_spec(module):
        raise AlulaError(f"{purpose} takes an extra: pip install 'alula[{extra}]'")


def describe_os_error(error: OSError) -> str:
    return f"{error.strerror or error}: {error.filename2 or error.filename or 'while writing'}."


def suggest(word: str, choices: list[str]) -> str:
    """The end of a message about an unknown name."""
    from difflib import get_close_matches

    nearest = get_close_matches(word.lower(), choices, n=1)
    return (f"Did you mean '{nearest[0]}'? " if nearest else "") + f"Choices: {', '.join(choices)}."


def describe(error: ValidationError) -> str:
    """Pydantic's findings as one line, each under the dotted key that the user wrote."""
    findings = []
    for finding in error.errors()[:5]:
        key = ".".join(map(str, finding["loc"]))
        message = finding["msg"].removeprefix("Value error, ")
        findings.append(f"{key}: {message}" if key else message)
    return "; ".join(findings)
