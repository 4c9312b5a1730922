"""Element-wise formulas as the back end's steps. Beside integer layers, dear functions become tables."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from alula.compile.formula import IDENTITY, Formula, Term, as_graph, evaluate
from alula.kernels.program import Input, Map, Program, Value, tabulate
from alula.kernels.reference import evaluate as run_program

_DEAR = {"Tanh", "Sigmoid", "Elu", "Softplus", "Erf"}
_TOLERANCE = 2e-3


def _part(formula: Formula, last: int, given: Sequence[int]) -> tuple[Formula, list[int]]:
    """The formula for one term, and which of the `given` terms are its operands."""
    needed = {last}
    for index in range(last, -1, -1):
        if index in needed and index not in given:
            needed.update(formula[index].args)
    kept = sorted(needed)
    operands = [index for index in kept if index in given]
    terms = [
        Term("operand", value=operands.index(index))
        if index in given
        else formula[index]._replace(args=tuple(map(kept.index, formula[index].args)))
        for index in kept
    ]
    return tuple(terms), operands


@cache
def _reach(function: Formula, segments: int) -> float | None:
    """The half-width of the table that follows the function best, if any follows it well, inside and far outside."""
    x, port = np.sinh(np.linspace(-8, 8, 4001)).astype(np.float32), Input("observation", 1)
    errors = {}
    with np.errstate(all="ignore"):
        for reach in (4.0, 8.0, 16.0):
            table = tabulate(port, partial(evaluate, function), reach, segments)
            found = run_program(Program(port, table), x[:, None])[table][:, 0]
            errors[reach] = np.nan_to_num(np.abs(found - evaluate(function, x.astype(float))).max(), nan=np.inf)
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < _TOLERANCE else None


def apply_formula(formula: Formula, operands: Sequence[Value], segments: int | None, name: str) -> Value:
    """With no `segments`, every function is computed by its law."""
    made = {index: operands[int(term.value)] for index, term in enumerate(formula) if term.op == "operand"}

    def exactly(index: int) -> Value:
        part, given = _part(formula, index, list(made))
        ports = {f"x{number}": made[each] for number, each in enumerate(given)}
        return made[index] if part == IDENTITY else Map(as_graph(part, list(ports)), ports, name=name)

    # Each term is a function of one variable: an operand, or the nearest term in which several meet.
    variable: dict[int, int] = {}
    outlets = {len(formula) - 1}
    for index, term in enumerate(formula):
        meeting = {variable[arg] for arg in term.args if arg in variable}
        if term.op != "const":
            variable[index] = min(meeting) if len(meeting) == 1 else index
        if len(meeting) > 1:
            outlets.update(variable.keys() & term.args)
    for index in sorted(outlets):
        function, _ = _part(formula, index, [variable[index]])
        if segments and _DEAR & {term.op for term in function} and (reach := _reach(function, segments)):
            made[index] = tabulate(exactly(variable[index]), partial(evaluate, function), reach, segments, name)
    return exactly(len(formula) - 1)
