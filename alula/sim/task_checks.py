"""Check what each of a user's methods returns, while it is traced, so that a mistake is reported where it was made."""

import copy
import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import partial
from numbers import Real
from typing import Any

from alula.kernels import Mat, Random, Scalar, Vec, concat
from alula.kernels.trace import ancestors
from alula.sim.task import BaseTask, Start, Step
from alula.sim.task_code import TaskCode, TaskError

MAX_VALUES = 1024
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")  # names become C macros and ports
_USUAL_NAMES = {"done": "failed", "terminated": "failed", "termination": "failed", "success": "succeeded"}
_KINDS = {"float32": "number", "bool": "condition", "uint32": "uint32"}

Fields = dict[tuple[str, ...], Vec]


class _WrongError(Exception):
    """Follows a method's name. Its second argument is the key to look for in that method."""


def _fields(tree: object, path: tuple[str, ...] = ()) -> Fields:
    """The vectors in a tree, by the keys that lead to them."""
    if isinstance(tree, Scalar | Vec | Real):
        return {path: tree if isinstance(tree, Vec) else Vec([tree])}  # type: ignore[list-item]
    if isinstance(tree, Mat | Random):
        return _fields(tree.rows if isinstance(tree, Mat) else tree.next_key, path)
    if isinstance(tree, Mapping):
        for key in tree:
            if not (isinstance(key, str) and _NAME.fullmatch(key)):
                raise _WrongError(f"uses the name {key!r}. A name has up to 64 letters, digits and underscores", key)
        children: Iterable[tuple[object, object]] = tree.items()
    elif isinstance(tree, tuple) or (dataclasses.is_dataclass(tree) and not isinstance(tree, type)):
        children = enumerate(tree) if isinstance(tree, tuple) else vars(tree).items()
    else:
        raise _WrongError(f"gives {_type(tree)} as '{'.'.join(path)}'. Give a number or a Vec([...])", *path[-1:])
    return {at: vector for key, child in children for at, vector in _fields(child, (*path, str(key))).items()}


def _type(value: object) -> str:
    return "nothing" if value is None else f"a value of type {type(value).__name__}"


def _shape(vector: Vec | None) -> str:
    if vector is None:
        return "absent"
    kinds = " and ".join(sorted({_KINDS[item.dtype] for item in vector}))
    return f"{len(vector)} {kinds or 'value'}{'s' * (len(vector) != 1)}"


def _require(result: object, kind: type, example: str) -> None:
    if not isinstance(result, kind):
        raise _WrongError(f"returns {_type(result)}. It must return {example}")


def _require_shapes(name: str, found: object, wanted: object) -> None:
    given, needed = _fields(found, (name,)), _fields(wanted, (name,))
    for path in needed | given:
        now, before = _shape(given.get(path)), _shape(needed.get(path))
        if now != before:
            advice = ' A condition starts as lift(False, "bool").' * ("condition" in now + before)
            raise _WrongError(f"gives '{'.'.join(path)}' as {now}, where it must be {before}.{advice}", path[-1])


def _check_memory(values: object, *_: object) -> None:
    _require(values, dict, "a dict of named values")
    for path, vector in _fields(values).items():
        if len({item.dtype for item in vector}) != 1:
            raise _WrongError(f"gives '{'.'.join(path)}' as {_shape(vector)}. Give values of one kind", path[-1])


def _check_numbers(values: Any, *_: object, vectors: bool = False, least: int = 1) -> None:
    _require(values, Mapping, 'a dict of named values, as in {"name": value}')
    fields = _fields(values)
    for name, value in values.items():
        vector = fields.get((name,))
        if (
            vector is None
            or not len(vector)
            or any(item.dtype != "float32" for item in vector)
            or (len(vector) > 1 and not vectors)
        ):
            advice = "Give a number or a Vec" if vectors else "Give one number"
            found = _type(value) if vector is None else _shape(vector)
            raise _WrongError(f"gives '{name}' as {found}. {advice}; where(condition, 1.0, 0.0) makes one", name)
        if [other.lower() for other in values].count(name.lower()) > 1:
            raise _WrongError(f"has two names that differ only in case, one of them '{name}'", name)
    if not least <= (count := sum(map(len, fields.values()))) <= MAX_VALUES:
        raise _WrongError(f"gives {count:,} values. It must give from {least} to {MAX_VALUES:,}")


def _check_condition(result: object, *_: object) -> None:
    if not (isinstance(result, bool) or (isinstance(result, Scalar) and result.dtype == "bool")):
        found = "a number" if isinstance(result, Scalar) else _type(result)
        raise _WrongError(f"gives {found} in place of a condition, such as step.distance_m > 3")


def _check_error(result: object, _: Step) -> None:
    _require_shapes("error_m", result, 0.0)


def _check_guide(course: object, view: Any) -> None:
    _require(course, dict, "the course")
    _require_shapes("course", course, view.course)


def _check_start(task: BaseTask[Any, Any], start: Any, *_: object) -> None:
    _require(start, Start, "a Start(body, goal)")
    for name, examples in (("body", [task.example_body]), ("goal", task.example_goals)):
        given = getattr(start, name)
        if not (alike := [example for example in examples if type(example) is type(given)]):
            raise _WrongError(f"gives {_type(given)} as the {name}. Give a {type(examples[0]).__name__}")
        _require_shapes("start", {name: given}, {name: alike[0]})
    _require_shapes("flow_share", start.flow_share, 1.0)
    _check_condition(start.flying)
    _check_memory(start.progress)
    _check_memory(start.course)
    begun = type(task).begin(task, task.example_body)
    _require_shapes("course", start.course, {name: begun[name] for name in start.course if name in begun})


def _check_advance(result: Any, step: Step) -> None:
    _require(result, Step, "the step, as in replace(step, progress=...)")
    _require_shapes("progress", result.progress, step.progress)
    _require_shapes("goal", result.goal, step.goal)


def _copied(value: Any) -> Any:
    """Safe from a method that draws from its argument, or changes one of its dicts in place."""
    if isinstance(value, Mapping):
        return {key: _copied(child) for key, child in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **_copied(vars(value)))
    return copy.copy(value) if isinstance(value, Random) else value


def _formulas(result: object, arguments: tuple[object, ...]) -> dict[tuple[str, ...], list[int]]:
    """A hash of how each value of a result comes from the arguments, and from nothing else."""
    fields, hashes, foreign = _fields(result), dict[int, int](), set[int]()
    given = {value.serial for value in ancestors(concat(*_fields(arguments).values()))}
    for value in ancestors(concat(*fields.values())):
        serials = [arg.serial for arg in value.args]
        bits = value.serial if value.op == "input" else value.bits
        hashes[value.serial] = hash((value.op, bits, *(hashes[serial] for serial in serials)))
        if (value.op == "input" and value.serial not in given) or foreign.intersection(serials):
            foreign.add(value.serial)
    for path, vector in fields.items():
        if any(item.serial in foreign for item in vector):
            raise _WrongError(
                f"takes {_named(path)} from a value that another method stored. A method sees only its arguments: "
                "the true state never reaches the vehicle, and what must last goes in the progress or the course",
                *path[-1:],
            )
    return {path: [hashes[item.serial] for item in vector] for path, vector in fields.items()}


def _named(path: tuple[str, ...]) -> str:
    return f"'{'.'.join(path)}'" if path else "its result"


class Inspector:
    """Stands between the tracer and each method of `task` that the user wrote."""

    def __init__(self, code: TaskCode, task: BaseTask[Any, Any]) -> None:
        self.code, self.task = code, task
        self._latest: dict[str, tuple[tuple[object, ...], dict[tuple[str, ...], list[int]]]] = {}
        checks: dict[str, Callable[..., None]] = {
            "begin": _check_memory,
            "guide": _check_guide,
            "observe": partial(_check_numbers, vectors=True),
            "reset": partial(_check_start, task),
            "advance": _check_advance,
            "reward": _check_numbers,
            "failed": _check_condition,
            "finished": _check_condition,
            "succeeded": _check_condition,
            "error_m": _check_error,
            "measures": partial(_check_numbers, least=0),
            "running_costs": partial(_check_numbers, least=0),
        }
        if code.sources:
            self._check_class(list(checks))
        for name in filter(code.wrote, checks):
            setattr(task, name, partial(self._call, name, getattr(task, name), checks[name]))

    def _check_class(self, hooks: list[str]) -> None:
        code, level = self.code, self.task.level
        if not isinstance(level, Mapping) or not all(
            _NAME.fullmatch(str(name)) and isinstance(value, Real) and math.isfinite(value)
            for name, value in level.items()
        ):
            raise TaskError(f'{code.place("level")}: level must hold named numbers, as in {{"radius_m": 1.0}}.')
        # A method that nothing calls, under a name close to one of ours, would silently leave the inherited one.
        text = b"".join(code.sources.values())
        built_in = next(base for base in code.kind.__mro__ if base.__module__.startswith("alula."))
        for name in filter(code.wrote, dir(code.kind)):
            meant = [_USUAL_NAMES[name]] if name in _USUAL_NAMES else get_close_matches(name, hooks, 1, 0.65)
            used = hasattr(built_in, name) or name.startswith("_") or re.search(rf"\.{name}\b".encode(), text)
            if meant and not used and callable(getattr(code.kind, name)):
                raise TaskError(f"{code.place(name)}: nothing calls the method '{name}'. Did you mean '{meant[0]}'?")

    def _call(
        self,
        name: str,
        method: Callable[..., object],
        check: Callable[..., None],
        /,
        *arguments: object,
        **named: object,
    ) -> object:
        if named:  # one of the user's methods calls another
            return method(*arguments, **named)
        before = tuple(map(_copied, arguments))
        try:
            result = method(*arguments)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            raise TaskError(f"{self.code.place(name)}: {error}.") from error  # its parameters are wrong
        try:
            check(result, *before)
            self._latest[name] = before, _formulas(result, before)
        except _WrongError as wrong:
            text, *key = wrong.args
            raise TaskError(f"{self.code.place(name, *key)}: {name} {text.rstrip('.')}.") from None
        return result

    def repeat(self) -> None:
        """Call each method again, after all the others. One that stores values, or draws its own, now differs."""
        for name, (arguments, first) in list(self._latest.items()):
            getattr(self.task, name)(*map(_copied, arguments))
            second = self._latest[name][1]
            for path in first | second:
                if first.get(path) != second.get(path):
                    raise TaskError(
                        f"{self.code.place(name, *path[-1:])}: {name} gives {_named(path)} differently each time. It "
                        "is traced once, so draw only from reset's `random`, and count only in the progress or course."
                    )
