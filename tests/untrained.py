"""Modules whose network gives all zeros, for what needs no trained policy. They are built for the host only."""

import numpy as np

from alula import load_module
from alula.compile.compiler import describe_flight
from alula.compile.emit import write_source
from alula.control.limits import Limits
from alula.firmware_bridge.manifest import FIRMWARE, OBJECT, Costs, write_manifest
from alula.kernels.program import FloatDense, Input, Program
from alula.sim.registry import resolve
from alula.sim.settings import EnvSettings
from alula.sim.tasks import trace_task


def untrained_module(directory, vehicle=None, **choices):
    settings, named = resolve(EnvSettings, choices)
    task = trace_task(settings, vehicle or named)
    inputs, outputs = task.observation_size, len(task.actions)
    limits = Limits.chosen({}, task.track)
    observation = Input("observation", inputs)
    program = Program(observation, FloatDense(observation, np.zeros((outputs, inputs), "f4"), np.zeros(outputs, "f4")))
    for name in (OBJECT, FIRMWARE):
        (directory / name).touch()
    write_manifest(
        directory,
        code_hash=write_source(directory, program, np.eye(inputs, dtype="f4"), task, limits)[0],
        target="cortex-m4",
        precision="float32",
        inputs=inputs,
        outputs=outputs,
        checkpoint=None,
        costs=Costs.parse(dict.fromkeys(Costs.model_fields, 0), "costs"),
        accuracy={},
        flight=describe_flight(task, limits),
    )
    return load_module(directory)
