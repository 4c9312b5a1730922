"""Check that Alula works on this machine. It imports little, so that it can say what else is missing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal

from alula.errors import AlulaError


@dataclass(frozen=True)
class Finding:
    found: str
    status: Literal["ok", "note", "failed"] = "ok"
    fix: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], Finding]
    fix: str = ""  # if it raises

    def finding(self) -> Finding:
        try:
            return self.run()
        except AlulaError as error:  # ours say what to do
            return Finding(str(error), "failed", self.fix)
        except Exception as error:  # a broken installation raises every kind
            return Finding(f"{type(error).__name__}: {str(error).strip()[:300]}", "failed", self.fix)


def is_light() -> bool:
    """The install for a companion computer, which flies modules and trains nothing."""
    return not any(map(find_spec, ("torch", "genesis", "tvm")))
