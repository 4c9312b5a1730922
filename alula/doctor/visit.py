"""Run the checks in order."""

from collections.abc import Callable, Mapping
from typing import Any

from alula.doctor import Check, Finding, is_light
from alula.doctor.installation import REINSTALL, installation_checks


def _import_engines() -> Finding:
    import alula.doctor.engines  # noqa: F401

    return Finding("torch and the rest import")


def examine(choices: Callable[[], Mapping[str, Any]], *, quick: bool = False) -> dict[str, Finding]:
    """Nothing is flown on a broken installation, which may crash. Even reading `choices` needs a sound one."""
    findings: dict[str, Finding] = {}

    def passes(*checks: Check) -> bool:
        findings.update((check.name, check.finding()) for check in checks)
        return all(findings[check.name].status != "failed" for check in checks)

    sound = passes(*installation_checks())
    if quick or is_light():
        return findings
    if sound and passes(Check("imports", _import_engines, REINSTALL)):
        from alula.doctor.engines import Examination

        device, *others = Examination(choices()).checks()
        if passes(device):
            passes(*others)
            return findings
    return findings | {"engines": Finding("not checked until the above is mended", "note")}
