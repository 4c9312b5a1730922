"""Graphs as TVM's TIR, in freestanding functions that take plain pointers.

TVM's simplifying passes take minutes on long straight-line code and would be free to reorder arithmetic, so the TIR
here is written in its final form and goes straight to a code generator.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import tirx

from alula.kernels.graph import Graph, Node, bits_float, float_bits

Expr = Any  # TVM's expression and buffer classes carry no usable types

C_SOURCE = {"kind": "c"}
CORTEX_M4 = {
    "kind": "llvm",
    "mtriple": "thumbv7em-none-eabihf",
    "mcpu": "cortex-m4",
    "mfloat-abi": "hard",
    "vector-width": 128,
}

_DIRECT = {
    "add": tirx.Add,
    "sub": tirx.Sub,
    "mul": tirx.Mul,
    "div": tirx.Div,
    "lt": tirx.LT,
    "le": tirx.LE,
    "not": tirx.Not,
    "xor": tirx.BitwiseXor,
    "shift_right": tirx.RShift,
    "select": tirx.Select,
}
_LOGIC = {"and": (tirx.And, tirx.BitwiseAnd), "or": (tirx.Or, tirx.BitwiseOr)}
_C_TYPES = {"float32": "float", "int8": "int8_t", "int16": "int16_t", "int32": "int32_t", "int64": "int64_t"}


class Function:
    """One TIR function, built statement by statement. With `lanes` above 1, each graph value is a SIMD vector."""

    def __init__(self, name: str, target: dict[str, Any], lanes: int = 1) -> None:
        self.name, self.target, self.lanes = name, target, lanes
        self.is_c, self.is_thumb = target["kind"] == "c", target.get("mtriple", "").startswith("thumb")
        self.preamble = ""  # LLVM IR or C, whichever the target reads
        self._parameters: list[Expr] = []
        self._c_parameters: list[str] = []
        self._c_prologue = ""
        self._body: list[Expr] = []
        self._tables: dict[tuple[str, bytes], str] = {}
        self._names = 0

    def _fresh(self, stem: str) -> str:
        self._names += 1
        return f"{stem}{self._names}"

    def wide(self, dtype: str) -> str:
        return dtype if self.lanes == 1 else f"{dtype}x{self.lanes}"

    def add(self, statement: Expr) -> None:
        self._body.append(statement)

    def let(self, value: Expr) -> Expr:
        """Name a value. LLVM's generator analyses every Bind, slowly, so there a one-element buffer stands in."""
        if self.is_c:
            return self._bind(value)
        if str(value.ty.dtype).startswith("bool"):  # TVM garbles a vector of booleans in a buffer
            return value
        cell = self.local_array(1, value.ty.dtype)
        self.store(cell, 0, value)
        return cell[0]

    def _bind(self, value: Expr) -> Expr:
        variable = tirx.Var(self._fresh("v"), value.ty)
        self.add(tirx.Bind(variable, value))
        return variable

    def store(self, buffer: Expr, index: Expr, value: Expr) -> None:
        self.add(tirx.BufferStore(buffer, value, [index]))

    def _buffer_at(self, pointer: Expr, dtype: str) -> Expr:
        buffer = tirx.decl_buffer((2**30,), dtype, f"{pointer.name}_", data_alignment=np.dtype(dtype).itemsize)
        self.add(tirx.DeclBuffer(buffer, data=pointer))
        return buffer

    def array_at(self, address: Expr, dtype: str) -> Expr:
        return self._buffer_at(self._bind(tirx.reinterpret(_pointer_to(dtype), address)), dtype)

    def array_parameter(self, name: str, dtype: str, *, read_only: bool = False, opaque: bool = False) -> Expr:
        """C declares an `opaque` one as a pointer to void."""
        c_type = f"{'const ' * read_only}{_C_TYPES[dtype]} *"
        self._c_parameters.append(f"void *{name}" if opaque else c_type + name)
        if opaque:
            self._c_prologue += f"\n  {c_type}typed_{name} = ({c_type}){name};"
            name = f"typed_{name}"
        self._parameters.append(tirx.Var(name, _pointer_to(dtype)))
        return self._buffer_at(self._parameters[-1], dtype)

    def local_array(self, size: int, dtype: str) -> Expr:
        buffer = tirx.decl_buffer((size,), dtype, self._fresh("local"), data_alignment=4)
        self.add(tirx.AllocBuffer(buffer))
        return buffer

    def constant_array(self, values: NDArray[Any]) -> Expr:
        """A table in read-only memory. Equal ones share it."""
        dtype = values.dtype.name
        return self._buffer_at(self._bind(tirx.call_extern(_pointer_to(dtype), self._table(values))), dtype)

    def _table(self, values: NDArray[Any]) -> str:
        key = values.dtype.name, values.tobytes()
        if key not in self._tables:
            self._tables[key] = self._declare_table(values)
        return self._tables[key]

    def _declare_table(self, values: NDArray[Any]) -> str:
        name, dtype = self._fresh(f"{self.name}_table"), values.dtype.name
        if self.is_c:
            # Nine digits give a float32 back exactly. C++ has hexadecimal floats only since 2017.
            items = [f"{float(v):.8e}f" if dtype == "float32" else str(v) for v in values.ravel()]
            rows = ",\n".join("  " + ", ".join(items[start : start + 16]) for start in range(0, len(items), 16))
            c_type = _C_TYPES[dtype]
            self.preamble += f"static const {c_type} {name}_data[] = {{\n{rows}\n}};\n"
            self.preamble += f"static inline {c_type} *{name}(void) {{ return ({c_type} *){name}_data; }}\n"
        else:
            escaped = "".join(f"\\{byte:02X}" for byte in values.tobytes())
            self.preamble += f'@{name}_data = internal constant [{values.nbytes} x i8] c"{escaped}", align 4\n'
            self.preamble += f"define ptr @{name}() alwaysinline nounwind {{ ret ptr @{name}_data }}\n"
        return name

    def assembly(
        self,
        lines: Sequence[str],
        pointers: Mapping[str, Expr] = {},
        tables: Mapping[str, NDArray[Any]] = {},
        spoils: Iterable[str] = (),
    ) -> None:
        """Thumb code in line. It finds each pointer and table in the register that names it, and may change those."""
        name = self._fresh(f"{self.name}_assembly")
        arguments = [f"ptr %p{index}" for index in range(len(pointers))]
        symbols = [f"ptr @{self._table(values)}_data" for values in tables.values()]
        setup = [  # LLVM would fetch these from a pool of literals, and then have to jump over it
            f"{move} {register}, #:{half}16:${{{operand}:c}}"
            for operand, register in enumerate(tables, start=2 * len(pointers))
            for move, half in (("movw", "lower"), ("movt", "upper"))
        ]
        constraints = [
            *(f"={{{register}}}" for register in pointers),
            *map(str, range(len(pointers))),
            *"i" * len(tables),
        ]
        constraints += [
            f"~{{{place}}}" for place in dict.fromkeys((*spoils, *tables, "cc", "memory")) if place not in pointers
        ]
        result = f"{{{', '.join(['ptr'] * len(pointers))}}}" if pointers else "void"
        text = '"{}", "{}"'.format("\\0A".join([*setup, *lines]), ",".join(constraints))
        self.preamble += f"define i32 @{name}({', '.join(arguments)}) alwaysinline nounwind {{\n"
        self.preamble += f"  call {result} asm sideeffect {text}({', '.join(arguments + symbols)})\n  ret i32 0\n}}\n"
        self.add(tirx.Evaluate(tirx.call_extern("int32", name, *pointers.values())))

    def fence(self) -> None:
        """LLVM moves no access to memory past this, and so cannot turn a loop into a call of memcpy."""
        if self.is_thumb:
            self.assembly([])

    @contextmanager
    def _nested(self, wrap: Callable[[Expr], Expr]) -> Iterator[None]:
        outer, self._body = self._body, []
        yield
        outer.append(wrap(_sequence(self._body)))
        self._body = outer

    @contextmanager
    def loop(self, count: Expr) -> Iterator[Expr]:
        index = tirx.Var(self._fresh("i"), "int32")
        with self._nested(lambda body: tirx.For(index, 0, count, tirx.ForKind.SERIAL, body)):
            yield index

    @contextmanager
    def only_if(self, condition: Expr) -> Iterator[None]:
        with self._nested(lambda body: tirx.IfThenElse(condition, body, None)):
            yield

    def constant(self, dtype: str, bits: int) -> Expr:
        if dtype == "float32" and self.is_c:  # TVM prints only seven digits
            return tirx.call_pure_extern(dtype, "alula_from_bits", tirx.const(bits, "uint32"))
        value = tirx.const(bits_float(bits) if dtype == "float32" else bits, dtype)
        return value if self.lanes == 1 else tirx.Broadcast(value, self.lanes)

    def _operation(self, node: Node, args: Sequence[Expr]) -> Expr:
        dtype = self.wide(node.dtype)
        if node.op == "const":
            return self.constant(node.dtype, node.bits)
        if node.op in ("add", "sub", "mul") and node.dtype == "uint32" and not self.is_c:
            # TVM promises LLVM that these never overflow, and ours must wrap. LLVM narrows the wide form again.
            wide = self.wide("uint64" if node.op == "mul" else "int64")
            return self.let(tirx.Cast(dtype, _DIRECT[node.op](*(tirx.Cast(wide, arg) for arg in args))))
        if node.op in _DIRECT:
            return self.let(_DIRECT[node.op](*args))
        if node.op in _LOGIC:
            return self.let(_LOGIC[node.op][node.dtype == "uint32"](*args))
        if node.op == "to_float":  # from a signed integer, which every processor converts in one instruction
            return self.let(tirx.Cast(dtype, tirx.Cast(self.wide("int32"), *args)))
        if self.is_c:
            return self.let(tirx.call_pure_extern(dtype, f"alula_{node.op}", *args))
        if node.op in ("to_bits", "from_bits"):
            return self.let(tirx.reinterpret(dtype, *args))
        return self.let(tirx.call_llvm_pure_intrin(dtype, {"abs": "llvm.fabs", "sqrt": "llvm.sqrt"}[node.op], *args))

    def _table_index(self, index: Expr, last: int) -> Expr:
        low, high = (self.constant("float32", float_bits(end)) for end in (0, last))
        index = self.let(tirx.Select(index > low, index, low))
        return self.let(tirx.Cast(self.wide("int32"), tirx.Select(index < high, index, high)))

    def _lookup(self, table: Sequence[float], index: Expr) -> Expr:
        at = self._table_index(index, len(table) - 1)
        return self.let(self.constant_array(np.array(table, np.float32))[at])

    def inline(self, graph: Graph, load: Callable[[str, int], Expr], store: Callable[[str, int, Expr], None]) -> None:
        """Run a graph, given how to reach one element of a port.

        Values are loaded late and stored early, because a law has far more of them than there are registers.
        """
        sources = {node: (port, element) for port, nodes in graph.inputs.items() for element, node in enumerate(nodes)}
        destinations = defaultdict(list)
        for port, nodes in graph.changed_outputs.items():
            for element, index in enumerate(nodes):
                destinations[index].append((port, element))
        still_read = {arg for node in graph.nodes for arg in node.args} | set(destinations)
        values: dict[int, Expr] = {}

        def value(node: int) -> Expr:
            if node not in values:
                values[node] = load(*sources[node])
            return values[node]

        for index, node in enumerate(graph.nodes):
            if node.op == "lookup":
                values[index] = self._lookup(graph.table(node), value(node.args[0]))
            elif node.op != "input":
                values[index] = self._operation(node, [value(arg) for arg in node.args])
            for port, element in destinations[index]:
                if port in graph.inputs and graph.inputs[port][element] in still_read:
                    value(graph.inputs[port][element])  # before it is overwritten
                store(port, element, value(index))

    def _build(self) -> Any:
        body = _sequence(self._body)
        if self.preamble:
            pragma = "pragma_import_c" if self.is_c else "pragma_import_llvm"
            body = tirx.AttrStmt(0, pragma, tvm.ir.StringImm(self.preamble), body)
        target = tvm.target.Target(self.target)
        function = tirx.PrimFunc(self._parameters, body).with_attr({"global_symbol": self.name, "target": target})
        return tvm.get_global_func(f"target.build.{target.kind.name}")(tvm.IRModule({self.name: function}), target)

    def write_object(self, path: Path) -> None:
        self._build().write_to_file(str(path))

    def c_source(self) -> str:
        """The function alone, without TVM's runtime headers and prototypes."""
        source: str = self._build().inspect_source()
        body = source[source.index("{", source.rindex(f" {self.name}(")) + 1 : source.rindex("}") + 1]
        unused = "".join(f"\n  (void){p.name};" for p in self._parameters if not re.search(rf"\b{p.name}\b", body))
        return (
            f"{self.preamble}\nvoid {self.name}({', '.join(self._c_parameters)}) {{{self._c_prologue}{unused}{body}\n"
        )


def _pointer_to(dtype: str) -> Expr:
    return tvm.ir.PointerType(tvm.ir.PrimType(dtype), "global")


def _sequence(statements: list[Expr]) -> Expr:
    return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)
