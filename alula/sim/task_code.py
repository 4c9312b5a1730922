"""Import a user's task, and turn whatever goes wrong in it into one message at their file and line."""

import ast
import inspect
import re
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType
from typing import Any

from alula.errors import AlulaError
from alula.files import read_bytes
from alula.sim.task import BaseTask, Task

MAX_SOURCE_BYTES = 1024 * 1024

Sources = Mapping[Path, bytes]


class TaskError(AlulaError):
    """It already says where."""


@dataclass(frozen=True)
class TaskCode:
    kind: type[BaseTask[Any, Any]]
    sources: Sources = field(default_factory=dict)  # the user's files, as they were imported; none for a built-in

    def wrote(self, attribute: str) -> bool:
        """The user defined it, and did not inherit it from Alula."""
        return not _is_ours(self._owner(attribute).__module__)

    def _owner(self, attribute: str) -> type:
        return next((kind for kind in self.kind.__mro__ if attribute in vars(kind)), self.kind)

    def place(self, attribute: str = "", key: object = None) -> str:
        """The line of a method that names `key`, or else its last return; for anything else, that of the class."""
        owner = self._owner(attribute) if self.wrote(attribute) else self.kind
        for path, source in self.sources.items():
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.ClassDef) and node.name == owner.__name__:
                    return f"{path}, line {_line_in(node, attribute, key)}"
        return owner.__name__

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Around any call into the task. A fault in a built-in one is our bug, and keeps its traceback."""
        if not self.sources:
            yield
            return
        with blame(self.sources.__contains__, self.place):
            yield


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "alula"


def _line_in(definition: ast.ClassDef, attribute: str, key: object) -> int:
    for member in definition.body:
        nodes = list(ast.walk(member))
        if isinstance(member, ast.FunctionDef) and member.name == attribute:
            naming = [node.lineno for node in nodes if isinstance(node, ast.Constant) and key and node.value == key]
            return max(naming or [node.lineno for node in nodes if isinstance(node, ast.Return)] or [member.lineno])
        if isinstance(member, ast.Assign | ast.AnnAssign) and any(getattr(n, "id", 0) == attribute for n in nodes):
            return member.lineno
    return definition.lineno


def _advice(error: BaseException) -> str:
    if isinstance(error, AttributeError) and isinstance(error.obj, BaseTask):
        return " Set it in __init__. Methods pass values on only through the progress and the course."
    if isinstance(error, KeyError):
        return " Progress holds what reset gave it, a course what begin gave it, and a level what the class lists."
    if re.search(r"\b(Scalar|Vec|Mat)\b", str(error)) and not isinstance(error, AlulaError):
        return " Traced values take the operators and the functions of alula.tasks, and not math, NumPy or torch."
    return " Do two vectors differ in size?" * str(error).startswith("zip()")


@contextmanager
def blame(
    is_users: Callable[[Path], bool], otherwise: Callable[[], str], advice: Callable[[BaseException], str] = _advice
) -> Iterator[None]:
    try:
        yield
    except TaskError:
        raise
    except SyntaxError as error:
        place = f"{error.filename}, line {error.lineno}" if error.filename and error.lineno else otherwise()
        raise TaskError(f"{place} is not valid Python: {error.msg}.") from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        users = [f"{frame.filename}, line {frame.lineno}" for frame in frames if is_users(Path(frame.filename))]
        if isinstance(error, AlulaError) and not users:
            raise
        inherited = [frame.name for frame in frames if frame.name in {*vars(BaseTask), *vars(Task)}]
        place = users[-1] if users else otherwise() + "".join(f", in the {name} it inherits" for name in inherited[:1])
        kind = "" if isinstance(error, AlulaError) else f"{type(error).__name__}: "
        raise TaskError(f"{place}: {kind}{str(error).partition(chr(10))[0].rstrip('.')}.{advice(error)}") from error


def _is_beside(script: Path, path: Path, module: str) -> bool:
    """Imported from the script's own folder, and not from a virtual environment that happens to lie in it."""
    top = script.parent / module.partition(".")[0]
    return not _is_ours(module) and (path == top.with_suffix(".py") or path.is_relative_to(top))


@contextmanager
def _importing_beside(script: Path) -> Iterator[dict[Path, bytes]]:
    """Its neighbours can be imported, and are then forgotten, so that two experiments may each have a `rewards.py`."""
    known, sources, wrote_bytecode = set(sys.modules), dict[Path, bytes](), sys.dont_write_bytecode
    sys.path.insert(0, str(script.parent))
    sys.dont_write_bytecode = True  # which goes stale if a file is edited twice in a second
    try:
        yield sources
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(str(script.parent))
        sys.path_importer_cache.pop(str(script.parent), None)
        for name in sys.modules.keys() - known:
            path = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            if path.suffix == ".py" and _is_beside(script, path, name):
                sources[path] = path.read_bytes()
                del sys.modules[name]


def run_script(script: Path) -> tuple[ModuleType, Sources]:
    """Also gives the files that ran: itself, and its neighbours."""
    source, module = read_bytes(script, MAX_SOURCE_BYTES), ModuleType(f"_alula_script_{uuid.uuid4().hex}")
    module.__file__, sys.modules[module.__name__] = str(script), module  # dataclasses look it up there
    with _importing_beside(script) as neighbours:
        exec(compile(source, script, "exec"), vars(module))
    return module, {script: source, **neighbours}


_imported: dict[Path, TaskCode] = {}


def import_script(script: Path) -> TaskCode:
    """This runs the file: once, and again whenever it or a neighbour that it imports has changed."""
    known = _imported.get(script)
    if known and all(path.is_file() and path.read_bytes() == source for path, source in known.sources.items()):
        return known
    with blame(lambda path: path.parent == script.parent, script.__str__):
        module, sources = run_script(script)

    classes = {value for value in vars(module).values() if inspect.isclass(value) and issubclass(value, BaseTask)}
    own = {kind for kind in classes if kind.__module__ == module.__name__}
    leaves = sorted((kind for kind in own if not own & set(kind.__mro__[1:])), key=lambda kind: kind.__name__)
    if not leaves:
        raise TaskError(f"{script} defines no task. Write a subclass of Task, or of a built-in one, from alula.tasks.")
    code = TaskCode(leaves[-1], sources)
    if len(leaves) > 1:
        names = " and ".join(kind.__name__ for kind in leaves)
        raise TaskError(f"{code.place()}: a file defines one task, but this has {names}. Give each its own folder.")
    _imported[script] = code
    return code


def import_entry_point(entry: EntryPoint) -> TaskCode:
    package, named = entry.module.partition(".")[0], f"The entry point '{entry.name} = {entry.value}'"
    with blame(lambda path: package in (*path.parts, path.stem), lambda: named):
        kind = entry.load()
    if not (inspect.isclass(kind) and issubclass(kind, BaseTask)):
        raise TaskError(f"{named} must name a subclass of alula.tasks.Task.")
    bases = (
        inspect.getmodule(base) for base in kind.__mro__ if not _is_ours(base.__module__) and issubclass(base, BaseTask)
    )
    paths = (Path(module.__file__) for module in bases if module and module.__file__)
    return TaskCode(kind, {path: path.read_bytes() for path in paths if path.suffix == ".py"})
