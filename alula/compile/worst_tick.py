"""A bound on the cycles of `alula_step`.

No one trial takes the long way at every branch. So the paths of all trials of a kind are joined into a graph, and a
linear program finds the dearest path through it that takes no edge more often than some trial did.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile

from alula.compile.cycles import Profiler
from alula.firmware_bridge.trials import Tick

Place = tuple[int, ...]  # the addresses of the calls that are under way, and then an instruction's
Edge = tuple[Place, Place, int]  # from, to, and the cycles that it took

_RETURN_AT_ONCE = b"\x70\x47"
_OUTSIDE: Place = ()


class TickProfiler(Profiler):
    """It leaves the network out, whose cycles do not depend on the tick and would take most of the time to count."""

    def __init__(self, firmware: Path) -> None:
        super().__init__(firmware)
        self.cpu.mem_write(self.symbols["alula_policy"] & ~1, _RETURN_AT_ONCE)
        with firmware.open("rb") as file:
            symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
            functions = [(s["st_value"] & ~1, s["st_size"]) for s in symbols if s["st_info"]["type"] == "STT_FUNC"]
        self._function_at = {at: start for start, size in functions for at in range(start, start + size, 2)}
        self._arguments: list[int] = []

    def cycles(self, tick: Tick) -> int:
        given = tick.before, tick.state, tick.setpoint, tick.before  # the last is only room for the motors
        self._arguments = self._arguments or [*map(self.allocate, given)]
        for address, content in zip(self._arguments, given, strict=True):
            self.cpu.mem_write(address, content)
        return self.call("alula_step", self._arguments[0], tick.time_us, *self._arguments[1:]).cycles

    def edges(self, tick: Tick) -> Counter[Edge]:
        self.cycles(tick)
        edges: Counter[Edge] = Counter()
        last, last_cycles, function_at = _OUTSIDE, 0, self._function_at
        for at, cycles in self.last_path():
            calls = last[:-1]
            if function_at[at] == at:
                calls = last
            elif function_at[at] != function_at[last[-1]]:  # a return, past any tail calls
                calls = calls[: max(i for i, call in enumerate(calls) if function_at[call] == function_at[at])]
            edges[last, (*calls, at), last_cycles] += 1
            last, last_cycles = (*calls, at), cycles
        edges[last, _OUTSIDE, last_cycles] += 1
        return edges


def _dearest_path(most: Counter[Edge]) -> int:
    """As much flows into each place as out of it, and every trial leaves the outside once."""
    from scipy.optimize import linprog  # a bare network has no need to wait for SciPy
    from scipy.sparse import coo_array

    rows: defaultdict[Place, int] = defaultdict(lambda: len(rows))
    ends = [rows[place] for source, target, _ in most for place in (source, target)]
    balance = coo_array((np.tile([-1, 1], len(most)), (ends, np.arange(len(most)).repeat(2))))
    bounds = [(0, count) for count in most.values()]
    found = linprog([-cycles for *_, cycles in most], A_eq=balance, b_eq=np.zeros(len(rows)), bounds=bounds)
    return round(-found.fun)


def worst_tick(firmware: Path, ticks: Iterable[Tick], policy_cycles: int) -> int:
    profiler = TickProfiler(firmware)
    kinds: defaultdict[Sequence[object], Counter[Edge]] = defaultdict(Counter)
    for tick in ticks:
        # What only a take-off or a first tick does, such as starting the motors, is never done with all the rest.
        kinds[tick.phase.is_flying, tick.first, tick.runs_policy] |= profiler.edges(tick)
    return max(_dearest_path(most) + policy_cycles * bool(kind[-1]) for kind, most in kinds.items())
