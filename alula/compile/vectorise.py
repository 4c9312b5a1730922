"""Gather a graph of single numbers into dense layers and element-wise loops."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from alula.compile.elements import FLOAT32_MAX, MAX_WIDTH, Elements
from alula.compile.formula import FUNCTIONS, IDENTITY, Formula, Term
from alula.compile.network import FIRST_STEP, Dense, Elementwise, Network, Span, Spans, Step, Total

_WIDELY_USED = 8  # a value with so many users, like a layer norm's gain, is worked out once
_MAX_STEPS = 1000

Shape = tuple[tuple[str, tuple[int, ...]], ...]  # a formula without its constants and operands


class _Builder:
    def __init__(self, elements: Elements, roots: list[int]) -> None:
        self.elements, self.uses = elements, elements.uses(roots)
        self.steps: list[Step] = []
        self.places: dict[int, tuple[int, int]] = {
            i: each.data for i, each in enumerate(elements) if each.op == "input"
        }

        # What each neuron gives the rest: the values that are functions of it alone, where they meet anything else.
        self.outlets: dict[int, set[int]] = defaultdict(set)
        neuron: dict[int, int] = {}
        for index in sorted(self.uses):
            op, args, _ = elements[index]
            sources = {neuron.get(arg) for arg in args if elements[arg].op != "const"}
            if op == "row":
                neuron[index] = index
            elif op in FUNCTIONS and len(sources) == 1 and (source := sources.pop()) is not None:
                neuron[index] = source
            else:
                for arg in neuron.keys() & args:
                    self.outlets[neuron[arg]].add(arg)
        for root in neuron.keys() & roots:
            self.outlets[neuron[root]].add(root)

    def _add(self, step: Step, makes: Sequence[int]) -> None:
        if len(self.steps) == _MAX_STEPS:
            raise ValueError(f"it is too large, with over {_MAX_STEPS:,} layers and loops")
        self.places |= {element: (FIRST_STEP + len(self.steps), offset) for offset, element in enumerate(makes)}
        self.steps.append(step)

    def _expression(self, root: int) -> tuple[Shape, list[int]]:
        """How `root` follows from constants and from what is already made, and those leaves in order."""
        numbers: dict[int, int] = {}
        shape: list[tuple[str, tuple[int, ...]]] = []
        leaves: list[int] = []
        pending = [root]
        while pending:
            op, args, _ = self.elements[index := pending.pop()]
            if index in numbers:
                continue
            if op not in FUNCTIONS or index in self.places:
                leaves.append(index)
                shape.append(("const" if op == "const" else "operand", ()))
            elif missing := [arg for arg in args if arg not in numbers and self.elements[arg].op != "const"]:
                pending += [index, *reversed(missing)]
                continue
            else:
                given = []
                for arg in args:  # equal constants stay apart, since their neighbours in the vector may differ
                    given.append(numbers.get(arg, len(shape)))
                    if arg not in numbers:
                        leaves.append(arg)
                        shape.append(("const", ()))
                shape.append((op, tuple(given)))
            numbers[index] = len(shape) - 1
        return tuple(shape), leaves

    def _loop(self, shape: Shape, leaves: list[list[int]]) -> Elementwise:
        formula: list[Term] = []
        operands: list[Span | np.ndarray] = []
        columns = zip(*leaves, strict=True)
        for op, args in shape:
            column = () if args else next(columns)
            if args:
                formula.append(Term(op, args))
            elif op == "const" and len(set(column)) == 1 and len(shape) > 1:
                formula.append(Term(op, value=self.elements[column[0]].data))
            else:
                formula.append(Term("operand", value=len(operands)))
                if op == "const":
                    operands.append(np.array([self.elements[index].data for index in column]))
                else:
                    operands.append(Span(*self.places[column[0]], self.places[column[-1]][1] + 1))
        return Elementwise(tuple(formula), tuple(operands), len(leaves))

    def _in_step(self, earlier: list[int], later: list[int]) -> tuple[int, ...] | None:
        """How far each operand moves from one element to the next, if a loop can do that."""
        pairs = [(self.places[a], self.places[b]) for a, b in zip(earlier, later, strict=True) if a in self.places]
        strides = tuple(b[1] - a[1] if a[0] == b[0] else -1 for a, b in pairs)
        return strides if set(strides) <= {0, 1} else None

    def place(self, wanted: Sequence[int]) -> Spans:
        """Make those that are not made yet, in as few loops as their order allows."""
        missing = {index: self._expression(index) for index in wanted if index not in self.places}
        loops: list[tuple[Shape, list[int]]] = []
        for shape, alike in groupby(missing, lambda index: missing[index][0]):
            first, *others = alike
            loops.append((shape, run := [first]))
            for index in others:
                strides = self._in_step(missing[run[-1]][1], missing[index][1])
                if strides is not None and (
                    len(run) == 1 or strides == self._in_step(*(missing[k][1] for k in run[:2]))
                ):
                    run.append(index)
                else:
                    loops.append((shape, run := [index]))
        for step, run in [(self._loop(shape, [missing[index][1] for index in run]), run) for shape, run in loops]:
            self._add(step, run)
        return self._spans(wanted)

    def _spans(self, made: Sequence[int]) -> Spans:
        spans: list[Span] = []
        for vector, offset in map(self.places.__getitem__, made):
            joins = spans and (spans[-1].vector, spans[-1].stop) == (vector, offset)
            spans.append(Span(vector, spans.pop().start if joins else offset, offset + 1))
        return tuple(spans)

    def total(self, index: int, terms: Sequence[int]) -> None:
        self._add(Total(self.place(terms)), [index])

    def _activation(self, rows: list[int]) -> tuple[Formula, list[int]]:
        """The one function that every neuron of a layer passes through, if there is one, and its results."""
        outlets = [outlet for row in rows for outlet in self.outlets[row]]
        shapes, leaves = zip(*map(self._expression, outlets), strict=True)
        kinds = {
            (shape, *(x for x in each if self.elements[x].op == "const"))
            for shape, each in zip(shapes, leaves, strict=True)
        }
        if len(outlets) > len(rows) or len(kinds) > 1:
            return IDENTITY, rows
        values = (self.elements[leaf].data if self.elements[leaf].op == "const" else 0 for leaf in leaves[0])
        return tuple(Term(op, args, 0 if args else next(values)) for op, args in shapes[0]), outlets

    def dense(self, name: str, vectors: Sequence[int], rows: list[int]) -> None:
        inputs = [index for vector in vectors for index in self.elements[vector].args]
        centre = np.concatenate([self.elements[vector].data for vector in vectors])
        self.place(inputs)
        order = sorted(range(len(inputs)), key=lambda column: self.places[inputs[column]])
        weight = np.array([self.elements[row].data.weight for row in rows])[:, order]
        bias = np.array([self.elements[row].data.bias for row in rows])
        if not (np.abs(np.column_stack([weight, bias])) <= FLOAT32_MAX).all():
            raise ValueError(f"the weights of '{name}' are not finite once its scalings are folded in")
        taken = {step.name for step in self.steps if isinstance(step, Dense)}
        name = next(each for k in range(1, len(taken) + 2) if (each := name + f"#{k}" * (k > 1)) not in taken)
        activation, results = self._activation(rows)
        source = self._spans([inputs[column] for column in order])
        self._add(Dense(name, source, weight, bias, activation, centre[order] if centre.any() else None), results)


def vectorise(read: Elements, inputs: int, action: list[int], memory: list[list[int]]) -> Network:
    """`memory` is in parts, such as the states of a cell, each of which is made as soon as it can be."""
    elements, roots = read.folded([*action, *(index for part in memory for index in part)])
    builder, action, next_memory = _Builder(elements, roots), roots[: len(action)], roots[len(action) :]

    # Each job comes after the last element that it reads.
    jobs: list[tuple[int, Callable[[], object]]] = []
    renewed = iter(next_memory)
    for part in ([next(renewed) for _ in part] for part in memory):
        jobs.append((max(part), partial(builder.place, part)))
    layers: dict[tuple[str, tuple[int, ...]], list[int]] = defaultdict(list)
    for index, count in sorted(builder.uses.items()):
        op, args, data = elements[index]
        if op == "row":
            layers[data.layer, args].append(index)
        elif op == "sum":
            jobs.append((args[0], partial(builder.total, index, elements[args[0]].args)))
        elif op in FUNCTIONS and sum(elements[x].op != "const" for x in args) == 1 and count >= _WIDELY_USED:
            jobs.append((index, partial(builder.place, [index])))
    for (name, vectors), rows in layers.items():
        for first in range(0, len(rows), MAX_WIDTH):
            jobs.append((max(vectors), partial(builder.dense, name, vectors, rows[first : first + MAX_WIDTH])))
    for _, job in sorted(jobs, key=lambda job: job[0]):
        job()
    results = builder.place(action), builder.place(next_memory)
    return Network(inputs, tuple(builder.steps), *results)
