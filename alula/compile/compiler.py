"""From a run or an ONNX file to a module directory, which appears whole or not at all."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from alula.compile.accuracy import onnxruntime_actions
from alula.compile.calibration import load_calibration
from alula.compile.costs import cycles_by_layer, measure_costs
from alula.compile.fit import fit, require_room
from alula.compile.onnx_ports import find_ports
from alula.compile.onnx_reader import load_onnx, read_network
from alula.compile.quantise import WEIGHT_BYTES, Precision
from alula.control.limits import Limits
from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError, CheckFailedError, suggest
from alula.files import atomic, require_unused, write
from alula.firmware_bridge.adapters import check_adapter, write_adapter
from alula.firmware_bridge.manifest import TASK, Costs, Flight, Manifest, write_manifest
from alula.firmware_bridge.module import HostBuild
from alula.firmware_bridge.targets import find_target
from alula.terminal import waiting
from alula.train.onnx_policy import stored_with
from alula.vehicle import Vehicle


def compile_policy(
    source: Path,
    out: Path,
    *,
    target: str = "cortex-m4",
    calibration: Path | None = None,
    interface: Path | None = None,
    adapters: Sequence[str] = (),
    limits: Mapping[str, Any] | None = None,
    precision: str | None = None,
    output: str | None = None,
    max_cycles: int | None = None,
    max_flash: int | None = None,
    only_job: bool = False,
) -> Manifest:
    """`only_job` says that this process will do nothing else, so TVM may load without its bridge to torch."""
    processor = find_target(target)
    if "crazyflie" in adapters and processor != "cortex-m4":
        raise AlulaError(f"A Crazyflie has a Cortex-M4, so its adapter cannot take --target {target}.")
    require_unused(out)
    model = _load(source)
    task, checkpoint = stored_with(model, source)
    guarded_by = Limits.chosen(limits or {}, task.track if task and task.races else None)
    ports = find_ports(model.graph, output)
    network = read_network(model, ports)
    if interface:
        if task:
            raise AlulaError(f"{source} is Alula's own, and carries its observation and action. Leave --interface out.")
        from alula.compile.interface import interface_task

        task = interface_task(interface, network.inputs, network.outputs)
    if task and (network.inputs, network.outputs) != (task.observation_size, len(task.actions)):
        raise AlulaError(f"The network in {source} does not fit the observation and actions that are stored with it.")
    flown = task if task and isinstance(task.craft, Vehicle) else None  # the supervisor guards only a multirotor
    if flown:
        for adapter in adapters:
            check_adapter(adapter, flown.vehicle)
    elif adapters or limits:
        needed = "a multirotor" if task else "a vehicle: give --interface"
        raise AlulaError(f"{source} compiles to a bare network. Adapters and limits need {needed}.")
    samples = load_calibration(calibration, network) if calibration else None
    start = _first_precision(precision, calibrated=bool(task or calibration))
    advice = "With --calibration and --precision int8, each weight takes one byte." * (start != "int8")
    require_room(network, dict.fromkeys(network.layers, start), advice)

    with waiting("Checking the policy in its own flights" if task else "Checking the network against onnxruntime"):
        closed_loop = None
        if task:
            from alula.compile.closed_loop import ClosedLoop  # a bare network needs no simulator

            closed_loop = ClosedLoop(task, network)
        reference = partial(onnxruntime_actions, model, ports)
        fitted = fit(network, reference, start, samples, closed_loop, gate_actions=checkpoint is None)
    notes = [*(() if checkpoint else ports.notes()), *fitted.notes]
    if not precision and start == "float32":
        notes.append("It is in float32, because no --calibration was given.")

    with waiting(f"Compiling for {processor}"), atomic(out) as draft:
        with _hidden("torch") if only_job else nullcontext():
            from alula.compile.emit import emit  # TVM loads only once the input is known to be good

        draft.mkdir()
        observations = np.concatenate(fitted.trials)
        code_hash = emit(draft, fitted.program, observations, flown, guarded_by, target=processor)
        if task and not flown:
            write(draft / TASK, task.model_dump_json())
        host = HostBuild(draft)
        fitted.require_same_bits(host.policy)
        host.forget()
        costs, call = measure_costs(draft, host, flown, observations[:2])
        cycles = cycles_by_layer(fitted.program, call, [layer["name"] for layer in fitted.layers])
        _require_within_budget(costs, max_cycles, max_flash, fitted.notes)
        if flown:
            for adapter in set(adapters):
                write_adapter(adapter, draft, flown, costs)
        return write_manifest(
            draft,
            code_hash=code_hash,
            target=processor,
            memory=network.memory_size,
            precision=fitted.precision,
            inputs=network.inputs,
            outputs=network.outputs,
            checkpoint=checkpoint,
            costs=costs,
            accuracy=fitted.accuracy,
            layers=[layer | {"cycles": count} for layer, count in zip(fitted.layers, cycles, strict=True)],
            notes=notes,
            flight=describe_flight(flown, guarded_by) if flown else None,
        )


@contextmanager
def _hidden(package: str) -> Iterator[None]:
    """TVM imports torch if it can, which doubles the time that a bare network takes."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(package, None)
    try:
        yield
    finally:
        if modules[package] is None:
            del modules[package]


def _load(source: Path) -> onnx.ModelProto:
    if not source.is_dir():
        return load_onnx(source)
    from alula.train.run import Run

    return Run(source).onnx_model()


def _first_precision(asked: str | None, *, calibrated: bool) -> Precision:
    name = asked.lower() if asked else "int8" if calibrated else "float32"
    precision = next((each for each in WEIGHT_BYTES if each == name), None)
    if not precision:
        raise AlulaError(f"There is no precision '{asked}'. {suggest(name, list(WEIGHT_BYTES))}")
    if precision != "float32" and not calibrated:
        raise AlulaError(f"--precision {precision} needs typical observations: give --calibration or --interface.")
    return precision


def _require_within_budget(costs: Costs, max_cycles: int | None, max_flash: int | None, notes: list[str]) -> None:
    timed = "its worst tick" if costs.step_cycles else "the network"
    spent = [
        (costs.step_cycles or costs.policy_cycles, f"cycles for {timed}", "--max-cycles", max_cycles),
        (costs.flash_bytes, "bytes of flash", "--max-flash", max_flash),
    ]
    over = [
        f"{used:,} {what}, and {flag} allows {budget:,}"
        for used, what, flag, budget in spent
        if budget is not None and used > budget
    ]
    if over:
        raise CheckFailedError(" ".join([f"The module needs {'; and '.join(over)}.", *notes, "No module was written."]))


def describe_flight(task: TaskGraphs, limits: Limits) -> Flight:
    return Flight(
        vehicle=task.vehicle,
        observation=task.observation_layout,
        actions=task.actions,
        layout_hash=task.layout_hash,
        control_dt=task.control_dt,
        sim_dt=task.sim_dt,
        limits=limits,
        follows_path=task.follows_path,
        track=task.track if task.races else None,
    )
