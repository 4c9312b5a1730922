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
        if isinstance(value, Table):  # its own micro-kernel is quicker than any loop that it could join
            return [type(user) for user in users[value]] == [Encode]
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
    """`homes` gives each stored value one of `arrays`, which another may have after its last use."""

    def __init__(self, program: Program) -> None:
        self.stored = _stored(program)
        self.arrays: list[tuple[str, int]] = []  # the type and size of each
        self.homes: dict[Value, int] = {}
        self._is_stored = set(self.stored)
        last_reader = {read: value for value in self.stored for read in self.reached(value)}
        vacant: set[int] = set()
        for value in self.stored:
            # The action goes straight to the caller's array, if nothing needs it again.
            if value is not program.action or value in last_reader or value is program.next_memory:
                self.homes[value] = self._house(value, vacant)
            ended = [read for read in self.reached(value) if last_reader[read] is value and read not in program.results]
            vacant |= {self.homes[read] for read in ended if read in self.homes}

    def _house(self, value: Value, vacant: set[int]) -> int:
        size = value.size + -value.size % _ALIGNMENT
        fitting = [index for index in sorted(vacant) if self.arrays[index][0] == value.dtype]
        if not fitting:
            self.arrays.append((value.dtype, size))
            return len(self.arrays) - 1
        index = min(fitting, key=lambda index: (self.arrays[index][1] < size, abs(self.arrays[index][1] - size)))
        self.arrays[index] = value.dtype, max(size, self.arrays[index][1])
        vacant.remove(index)
        return index

    def is_fused(self, value: Value) -> bool:
        return isinstance(value, ELEMENTWISE) and value not in self._is_stored

    def reached(self, value: Value) -> list[Value]:
        """What its loop computes or reads on the way to it, earliest first."""
        return [
            found
            for source in value.sources
            for found in (*(self.reached(source) if self.is_fused(source) else ()), source)
        ]
