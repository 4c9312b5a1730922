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
    return host_module(directory, task, linear(np.zeros((len(task.actions), task.observation_size))))


def linear(weight):
    observation = Input("observation", weight.shape[1])
    return Program(observation, FloatDense(observation, weight.astype("f4"), np.zeros(len(weight), "f4")))


def host_module(directory, task, program):
    inputs, outputs, limits = task.observation_size, len(task.actions), Limits.chosen({}, task.track)
    for name in (OBJECT, FIRMWARE):
        (directory / name).touch()
    write_manifest(
        directory,
        code_hash=write_source(directory, program, np.eye(inputs, dtype="f4"), task, limits)[0],
        target="cortex-m4",
        precision="float32",
        inputs=inputs,
        outputs=outputs,
        memory=program.memory_size,
        checkpoint=None,
        costs=Costs.parse(dict.fromkeys(Costs.model_fields, 0), "costs"),
        accuracy={},
        flight=describe_flight(task, limits),
    )
    return load_module(directory)
