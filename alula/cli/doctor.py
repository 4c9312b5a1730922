from dataclasses import asdict
from typing import Annotated

import typer

from alula.cli.common import Json, Result, Settings, parse_settings, reporting


def command(
    settings: Settings = None,
    quick: Annotated[bool, typer.Option("--quick", help="Check the installation alone, and fly nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Check the installation, the engines' parity and their speed. Takes the settings of `train`, as device=cuda."""
    with reporting(as_json) as results:
        from alula.doctor import is_light
        from alula.doctor.visit import examine
        from alula.errors import AlulaError

        if settings and (quick or is_light()):
            raise AlulaError(
                f"Settings are for the engines, which {'--quick skips' if quick else 'this install lacks'}."
            )
        findings = examine(lambda: parse_settings(settings), quick=quick)
        lines = []
        for name, finding in findings.items():
            lines.append(f"{'FAILED' if finding.status == 'failed' else finding.status:7}{name}: {finding.found}")
            lines += [f"{'':9}{finding.fix}"] * bool(finding.fix)
        passed = all(finding.status != "failed" for finding in findings.values())
        checks = {name: asdict(finding) for name, finding in findings.items()}
        results.append(Result("\n".join(lines), {"passed": passed, "checks": checks}, passed))
