"""The base of every settings object and stored record: frozen, finite and strict about keys."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from alula.errors import AlulaError, describe, suggest


class Schema(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values if isinstance(values, Mapping) else ():
            if key not in known:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), known)}")
        return values

    @classmethod
    def parse(cls, values: object, source: object) -> Self:
        """Validate what came from a user; `source` names it in the message."""
        current = cls.model_fields.get("format_version")
        stored = values.get("format_version") if isinstance(values, Mapping) else None
        if current and isinstance(stored, int) and stored > current.default:
            raise AlulaError(f"{source} has format version {stored}, newer than this Alula reads. Upgrade Alula.")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise AlulaError(f"{source}: {describe(error)}") from None


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings, with later layers taking precedence."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
            result[key] = merged(result[key], value) if nested else value
    return result
