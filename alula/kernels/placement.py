"""Which of a program's values are kept in memory, and where. The rest are computed inside the loops that use them."""

from collections import defaultdict
from itertools import pairwise

from alula.kernels.program import Concat, Constant, Decode, Encode, Input, Map, Program, Slice, Sum, Table, Value

ELEMENTWISE = (Map, Table, Encode, Decode, Slice)
MARK = "alula_part_"  # with its place among the stored values, the label at which a value's code begins
_LONGEST_CHAIN = 12
_ALIGNMENT = 4  # elements: a kernel reads activations four at a time


def _stored(program: Program) -> list[Value]:
    users = defaultdict(list)
    for value in program.values:
        for source in value.sources:
            users[source].append(value)

    def computed_once(value: Value) -> bool:
        if all(isinstance(user, Slice) for user in users[value]):
            spans = sorted((user.start, user.stop) for user in users[value] if isinstance(user, Slice))
            return all(stop <= start for (_, stop), (start, _) in pairwise(spans))
        user, *others = users[value]
        return not others and (
            isinstance(user, Sum | Concat) or (isinstance(user, ELEMENTWISE) and user.size == value.size)
        )

    chain: dict[Value, int] = {}
    for value in program.values:
        length = 1 + max((chain.get(source, 0) for source in value.sources), default=0)
        free = isinstance(value, Input | Constant)
        fusible = isinstance(value, ELEMENTWISE) and value not in program.results and length < _LONGEST_CHAIN
        if free or (fusible and computed_once(value)):
            chain[value] = 0 if free else length
    return [value for value in program.values if value not in chain]


class Placement:
    """Stored values share one array for each type, and give their room back after their last use."""

    def __init__(self, program: Program) -> None:
        self.stored = _stored(program)
        self.sizes: dict[str, int] = defaultdict(int)
        self.offsets: dict[Value, int] = {}
        self._is_stored = set(self.stored)
        last_reader = {read: value for value in self.stored for read in self.reached(value)}
        # Written straight to the caller's array, if nothing needs it again.
        direct = program.action not in last_reader and program.action is not program.next_memory
        live: dict[str, dict[Value, range]] = defaultdict(dict)
        for value in self.stored:
            if value is program.action and direct:
                continue
            start, size = 0, value.size + -value.size % _ALIGNMENT
            for taken in sorted(live[value.dtype].values(), key=lambda span: span.start):
                if start + size > taken.start:
                    start = taken.stop
            live[value.dtype][value], self.offsets[value] = range(start, start + size), start
            self.sizes[value.dtype] = max(self.sizes[value.dtype], start + size)
            for read in self.reached(value):
                if last_reader[read] is value and read not in program.results:
                    live[read.dtype].pop(read, None)

    def is_fused(self, value: Value) -> bool:
        return isinstance(value, ELEMENTWISE) and value not in self._is_stored

    def reached(self, value: Value) -> list[Value]:
        """What its loop computes or reads on the way to it, earliest first."""
        return [
            found for source in value.sources for found in (*(self.reached(source) if self.is_fused(source) else ()), source)
        ]
