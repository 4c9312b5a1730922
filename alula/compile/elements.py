"""A network as a graph of single numbers, in which splitting, joining and reshaping a tensor leave no trace."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from alula.compile.formula import FUNCTIONS

Array = NDArray[np.float64]

MAX_ELEMENTS = 400_000
MAX_WIDTH = 2048
FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_WEIGHTS = 16_000_000  # far more than any target holds
_FAR_OFF_CENTRE = 16.0  # in units of the normalised input


class Row(NamedTuple):
    layer: str
    weight: Array
    bias: float


class Element(NamedTuple):
    """Its `op` is a function's name, or one of these.

    input, const   `data` is its place or its value
    vector         the arguments in a line; `data` is where each is centred, if a normaliser has said so
    row            one neuron, over its vectors laid end to end; `data` is a `Row`
    sum            of one vector
    """

    op: str
    args: tuple[int, ...] = ()
    data: Any = None


class Elements(list[Element]):
    """Arguments come before their users, and equal elements are stored once."""

    def __init__(self) -> None:
        self._known: dict[Element, int] = {}
        self._weights = 0

    def add(self, op: str, args: Iterable[int] = (), data: Any = None) -> int:
        element = Element(op, tuple(args), data)
        if op == "row":
            self._weights += len(data.weight)
        elif (index := self._known.setdefault(element, len(self))) < len(self):
            return index
        if len(self) >= MAX_ELEMENTS or self._weights > _MAX_WEIGHTS:
            raise ValueError(f"the network is too large, with over {len(self):,} values and {self._weights:,} weights")
        self.append(element)
        return len(self) - 1

    def constant(self, value: float) -> int:
        if not abs(value) <= FLOAT32_MAX:
            raise ValueError("it has a constant that is not finite")
        return self.add("const", data=float(value))

    def affine(self, x: int, scale: float, shift: float) -> int:
        return x if (scale, shift) == (1, 0) else self.add("Affine", (x, self.constant(scale), self.constant(shift)))

    def call(self, op: str, args: Sequence[int]) -> int:
        known = [np.float64(self[arg].data) if self[arg].op == "const" else None for arg in args]
        if None not in known:
            return self.constant(FUNCTIONS[op].on_arrays(*known))
        if op in ("Add", "Sub", "Mul", "Div") and (c := known[1]) is not None:
            forms: dict[str, Any] = {"Add": (1, c), "Sub": (1, -c), "Mul": (c, 0), "Div": (1 / c, 0)}
            return self.affine(args[0], *forms[op])
        if op in ("Add", "Sub", "Mul") and (c := known[0]) is not None:
            forms = {"Add": (1, c), "Sub": (-1, c), "Mul": (c, 0)}
            return self.affine(args[1], *forms[op])
        return self.add(op, args)

    def dense(self, inputs: Sequence[int], weight: Array, layer: str) -> list[int]:
        """`weight @ inputs`, with the inputs' scalings and constants folded in."""
        if max(weight.shape) > MAX_WIDTH:
            raise ValueError(f"it is {max(weight.shape):,} values wide, and the limit is {MAX_WIDTH:,}")
        bases, scales, shifts = map(np.array, zip(*map(self._unscaled, inputs), strict=True))
        varies, bias = np.array([self[base].op != "const" for base in bases]), weight @ shifts
        if not varies.any():
            return [self.constant(value) for value in bias]
        centres = np.where((np.abs(shifts) > _FAR_OFF_CENTRE) & (scales != 0), -shifts / scales, 0.0)
        vector = self.add("vector", bases[varies].tolist(), tuple(centres[varies]))
        rows = (weight * scales)[:, varies]
        return [self.add("row", [vector], Row(layer, row, b)) for row, b in zip(rows, bias, strict=True)]

    def _unscaled(self, index: int) -> tuple[int, float, float]:
        scale, shift = 1.0, 0.0
        while self[index].op == "Affine":
            index, times, plus = self[index].args
            scale, shift = scale * self[times].data, shift + scale * self[plus].data
        return (index, 0.0, shift + scale * self[index].data) if self[index].op == "const" else (index, scale, shift)

    def uses(self, roots: Iterable[int]) -> Counter[int]:
        """How often each element is needed, by the roots or on the way to them."""
        counts = Counter(roots)
        for index in reversed(range(len(self))):
            if index in counts:
                counts.update(self[index].args)
        return counts

    def folded(self, roots: Sequence[int]) -> tuple["Elements", list[int]]:
        """Only what the roots need. A scaling or a sum of rows that nothing else uses becomes a row itself."""
        uses, new = self.uses(roots), Elements()
        moved: dict[int, int] = {}
        for index in sorted(uses):
            op, old_args, data = self[index]
            args = [moved[arg] for arg in old_args]
            alone = [new[moved[arg]] if uses[arg] == 1 else Element("shared") for arg in old_args[:2]]
            kinds = [each.op for each in alone]
            if op == "Affine" and kinds[0] in ("row", "Affine"):
                moved[index] = new._scaled(alone[0], new[args[1]].data, new[args[2]].data)
            elif op == "Add" and kinds == ["row", "row"] and sum(len(each.data.weight) for each in alone) <= MAX_WIDTH:
                first, second = (each.data for each in alone)
                row = Row(first.layer, np.concatenate([first.weight, second.weight]), first.bias + second.bias)
                moved[index] = new.add("row", alone[0].args + alone[1].args, row)
            else:
                moved[index] = new.add(op, args, data)
            new._weights = 0  # they were counted when they were read
        return new, [moved[root] for root in roots]

    def _scaled(self, element: Element, scale: float, shift: float) -> int:
        if element.op == "row":
            layer, weight, bias = element.data
            return self.add("row", element.args, Row(layer, weight * scale, bias * scale + shift))
        x, times, plus = element.args
        return self.add(
            "Affine", (x, self.constant(self[times].data * scale), self.constant(self[plus].data * scale + shift))
        )


class Flow:
    """A tensor that depends on the network's inputs. Arithmetic on it adds elements to the graph."""

    __array_ufunc__ = None  # makes arrays defer to the reflected operators below

    def __init__(self, elements: Elements, indices: ArrayLike) -> None:
        self.elements, self.indices = elements, np.asarray(indices, np.int64)
        self.shape = self.indices.shape

    @classmethod
    def of(cls, elements: Elements, value: "Flow | ArrayLike") -> "Flow":
        if isinstance(value, Flow):
            return value
        array = np.asarray(value, np.float64)
        distinct, places = np.unique(array, return_inverse=True)
        return cls(elements, np.array([elements.constant(each) for each in distinct])[places].reshape(array.shape))

    def like(self, indices: ArrayLike) -> "Flow":
        return Flow(self.elements, indices)

    def _by_line(self, make: Any) -> "Flow":
        """Replace each line along the last axis. The lines of a batch are all alike, and are worked out once."""
        lines = [line.tobytes() for line in self.indices.reshape(-1, self.shape[-1])]
        made = {line: make(np.frombuffer(line, np.int64).tolist()) for line in dict.fromkeys(lines)}
        return self.like(np.reshape([made[line] for line in lines], (*self.shape[:-1], -1)))

    def call(self, op: str, *others: "Flow | ArrayLike") -> "Flow":
        operands = np.broadcast_arrays(self.indices, *(Flow.of(self.elements, other).indices for other in others))
        if operands[0].size > 8 * MAX_ELEMENTS:
            raise ValueError(f"its result is too large, with {operands[0].size:,} values")
        stacked = self.like(np.stack(operands, axis=-1))
        return stacked._by_line(lambda args: [self.elements.call(op, args)])[..., 0]

    def dense(self, weight: Array, layer: str) -> "Flow":
        """Along the last axis, with `weight` as [outputs, inputs]."""
        if weight.ndim != 2 or weight.shape[1:] != self.shape[-1:]:
            raise ValueError(f"weights of shape {list(weight.shape)} do not fit an input of shape {list(self.shape)}")
        return self._by_line(lambda inputs: self.elements.dense(inputs, weight.astype(np.float64), layer))

    def sum(self, axes: Iterable[int]) -> "Flow":
        """The axes are kept, with a size of one."""
        summed = sorted({range(len(self.shape))[axis] for axis in axes})
        shape = [1 if axis in summed else size for axis, size in enumerate(self.shape)]
        lines = np.moveaxis(self.indices, summed, range(-len(summed), 0)).reshape(np.prod(shape, dtype=int), -1)
        totals = self.like(lines)._by_line(lambda args: [self.elements.add("sum", [self.elements.add("vector", args)])])
        return self.like(totals.indices.reshape(shape))

    def mean(self, axes: Iterable[int]) -> "Flow":
        totals = self.sum(axes)
        return totals * (totals.indices.size / self.indices.size)

    def __getitem__(self, key: Any) -> "Flow":
        return self.like(self.indices[key])

    def __add__(self, other: "Flow | ArrayLike") -> "Flow":
        return self.call("Add", other)

    def __sub__(self, other: "Flow | ArrayLike") -> "Flow":
        return self.call("Sub", other)

    def __mul__(self, other: "Flow | ArrayLike") -> "Flow":
        return self.call("Mul", other)

    def __truediv__(self, other: "Flow | ArrayLike") -> "Flow":
        return self.call("Div", other)

    def __rsub__(self, other: ArrayLike) -> "Flow":
        return Flow.of(self.elements, other) - self

    def __rtruediv__(self, other: ArrayLike) -> "Flow":
        return Flow.of(self.elements, other) / self

    __radd__, __rmul__ = __add__, __mul__
