"""From a run or an ONNX file to a module directory, which appears whole or not at all."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from alula.compile.accuracy import action_error, load_calibration, reference_policy
from alula.compile.costs import measure_costs
from alula.compile.network import Dense
from alula.compile.onnx_reader import load_onnx, read_network
from alula.compile.quantise import as_float32, quantise
from alula.control.limits import Limits
from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.files import atomic, require_unused
from alula.firmware_bridge.adapters import check_adapter, write_adapter
from alula.firmware_bridge.cortex import FLASH_BYTES
from alula.firmware_bridge.manifest import Flight, Manifest, write_manifest
from alula.firmware_bridge.module import HostBuild
from alula.firmware_bridge.targets import find_target
from alula.terminal import waiting
from alula.train.onnx_policy import stored_with

_BENCH_FLASH_BYTES = 96 * 1024
_COMPARED_ROWS = 4096


def compile_policy(
    source: Path,
    out: Path,
    *,
    target: str = "cortex-m4",
    calibration: Path | None = None,
    interface: Path | None = None,
    adapters: Sequence[str] = (),
    limits: Mapping[str, Any] | None = None,
) -> Manifest:
    processor = find_target(target)
    if "crazyflie" in adapters and processor != "cortex-m4":
        raise AlulaError(f"A Crazyflie has a Cortex-M4, so its adapter cannot take --target {target}.")
    require_unused(out)
    model = _load(source)
    task, checkpoint = stored_with(model, source)
    guarded_by = Limits.chosen(limits or {}, task.track if task and task.races else None)
    network, reference = read_network(model), reference_policy(model)
    inputs, outputs = network[0].weight.shape[1], len(network[-1].bias)
    if interface:
        if task:
            raise AlulaError(f"{source} is Alula's own, and carries its observation and action. Leave --interface out.")
        from alula.compile.interface import interface_task

        task = interface_task(interface, inputs, outputs)
    if task and (inputs, outputs) != (task.observation_size, len(task.actions)):
        raise AlulaError(f"The network in {source} does not fit the observation and actions that are stored with it.")
    if not task and (adapters or limits):
        raise AlulaError(f"{source} is a bare network, with no vehicle. Adapters and limits need --interface.")
    if task:
        for adapter in adapters:
            check_adapter(adapter, task.vehicle)
    samples = load_calibration(calibration, inputs) if calibration else None
    _require_fit(network, bytes_per_weight=1 if task or calibration else 4)

    closed_loop = None
    if task:
        from alula.compile.closed_loop import ClosedLoop  # a bare network needs no simulator

        with waiting("Calibrating on the policy's own flights"):
            closed_loop = ClosedLoop(task, reference)
            samples = closed_loop.observations() if samples is None else samples

    with waiting(f"Compiling for {processor}"), atomic(out) as draft:
        from alula.compile.emit import emit  # TVM loads only once the input is known to be good

        draft.mkdir()
        layers = as_float32(network) if samples is None else quantise(network, samples.astype(float))
        rng = np.random.default_rng(0)
        trials = rng.normal(size=(_COMPARED_ROWS, inputs)) if samples is None else rng.permutation(samples)
        trials = trials[:_COMPARED_ROWS].astype(np.float32)
        code_hash = emit(draft, layers, trials, outputs, task, guarded_by, target=processor)
        host = HostBuild(draft)
        costs = measure_costs(draft, host, task, trials[:2])
        accuracy = action_error(reference, host.policy, trials)
        if closed_loop:
            accuracy |= closed_loop.compare(host.policy)
        if task:
            for adapter in set(adapters):
                write_adapter(adapter, draft, task, costs)
        return write_manifest(
            draft,
            code_hash=code_hash,
            target=processor,
            memory=host.memory_size,
            precision="float32" if samples is None else "int8",
            inputs=inputs,
            outputs=outputs,
            checkpoint=checkpoint,
            costs=costs,
            accuracy=accuracy,
            flight=describe_flight(task, guarded_by) if task else None,
        )


def _load(source: Path) -> onnx.ModelProto:
    if not source.is_dir():
        return load_onnx(source)
    from alula.train.run import Run

    return Run(source).onnx_model()


def _require_fit(network: list[Dense], bytes_per_weight: int) -> None:
    needed = sum(layer.weight.size * bytes_per_weight + 16 * len(layer.bias) for layer in network)
    room = FLASH_BYTES - _BENCH_FLASH_BYTES
    if needed > room:
        advice = " With --calibration its weights take a quarter of that." * (bytes_per_weight == 4)
        raise AlulaError(
            f"The network needs about {needed:,} bytes of flash, and an STM32F405 has {room:,} for it.{advice}"
        )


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
