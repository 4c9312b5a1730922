"""Check a module: its hashes, its test vectors on this host, and its object on an emulated target."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from alula.errors import CheckFailedError
from alula.firmware_bridge.manifest import VECTORS, changed_files
from alula.firmware_bridge.module import HostBuild, Module
from alula.firmware_bridge.replay import replay
from alula.firmware_bridge.trials import trial_ticks
from alula.schema import Schema

VECTOR_COUNT = 32


class Verification(Schema):
    passed: bool
    checks: dict[str, str]  # what passed, in order, and how much was tried
    failure: str | None  # the first, which ends it
    hash: str | None


def make_vectors(host: HostBuild, observations: NDArray[np.float32]) -> NDArray[np.float32]:
    """Rows of an observation and its action. They are one sequence, from a reset."""
    memory = np.zeros(host.memory_size, np.float32)
    return np.array([[*row, *host.policy(row, memory)] for row in observations], np.float32)


def verify(directory: Path, *, qemu: bool = False) -> Verification:
    checks: dict[str, str] = {}
    if changed := changed_files(directory):
        failure = f"Changed or missing since it was compiled: {', '.join(changed)}."
        return Verification(passed=False, checks=checks, failure=failure, hash=None)
    module = Module(directory)
    manifest = module.manifest
    checks["hashes"] = f"{len(manifest.files)} files and the manifest"
    try:
        _run(module, qemu, checks)
    except CheckFailedError as error:
        return Verification(passed=False, checks=checks, failure=str(error), hash=manifest.hash)
    return Verification(passed=True, checks=checks, failure=None, hash=manifest.hash)


def _run(module: Module, qemu: bool, checks: dict[str, str]) -> None:
    manifest = module.manifest
    if VECTORS in manifest.files:
        stored = np.load(module.directory / VECTORS, allow_pickle=False)
        vectors = make_vectors(module, stored[:, : module.inputs])
        if vectors.tobytes() != stored.tobytes():
            raise CheckFailedError(f"Built for this host, the network does not give the actions in {VECTORS}.")
        checks["test_vectors"] = f"{len(vectors)}, on this host"
    else:  # before format 3
        vectors = make_vectors(module, np.random.default_rng(0).normal(size=(VECTOR_COUNT, module.inputs)).astype("f4"))

    ticks = []
    if module.supervised:
        module.reset()
        checks["self_test"] = "it arms"
        ticks = [*trial_ticks(module, module.task())]
    replay(module.directory, manifest.target, vectors, ticks, qemu=qemu)
    where = f"{manifest.target} {'under QEMU' if qemu else 'in the emulator'}"
    checks["object"] = f"{len(vectors)} vectors{f' and {len(ticks)} ticks' * bool(ticks)}, bit for bit, on {where}"
