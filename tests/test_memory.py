"""Recurrent state, with a network whose action counts its runs since its memory was last zero."""

import numpy as np
import pytest
from conftest import alula, alula_json
from rig import NAN, Rig
from untrained import host_module

from alula import AlulaError, load_module
from alula.firmware_bridge.status import Phase
from alula.kernels import trace
from alula.kernels.program import Input, Map, Program

STEP = 2.0**-10


@pytest.fixture(scope="module")
def counter(demo, tmp_path_factory):
    task, memory = load_module(demo.module).task(), Input("memory", 4)
    counted = Map(trace(lambda x: {"y": x + STEP}, x=0.0), {"x": memory})
    program = Program(Input("observation", task.observation_size), counted, memory, counted)
    return host_module(tmp_path_factory.mktemp("counter"), task, program)


def runs(rig):
    return rig.action[0] / STEP


def test_each_row_of_a_batch_has_its_own_state(counter):
    counter.reset()
    rows = np.zeros((3, counter.inputs))
    counter.policy(rows)
    counter.forget(np.array([[False], [True], [False]]))
    assert (counter.policy(rows)[:, 0] / STEP).tolist() == [2, 1, 2]
    with pytest.raises(AlulaError, match="state of 3 rows"):
        counter.policy(rows[0])
    counter.reset()
    assert [counter.policy(rows[0])[0] / STEP for _ in range(2)] == [1, 2]


def test_a_caller_may_hold_the_state(counter):
    memory = np.full((2, 4), STEP, np.float32)
    assert (counter.policy(np.zeros((2, counter.inputs)), memory) == 2 * STEP).all() and (memory == 2 * STEP).all()
    for wrong in (memory[:1], memory.astype(float), np.zeros((4, 2), np.float32).T):
        with pytest.raises(AlulaError, match=r"float32 array of shape \[2, 4\]"):
            counter.policy(np.zeros((2, counter.inputs)), wrong)


def test_in_flight_it_lasts_until_a_hand_over(counter):
    rig = Rig(counter).start(given=None)
    counter.policy(np.zeros(counter.inputs))  # this has a state of its own
    assert runs(rig.run(0.2, 0.004)) == 11
    counter.request("use_policy")  # it flies already
    assert runs(rig.run(0.02, 0.004)) == 12
    counter.request("use_fallback")
    rig.step()
    counter.request("use_policy")
    assert runs(rig.step()) == 1

    assert rig.run(0.2, 0.004).step(setpoint=[NAN] * 3).phase is Phase.RECOVER
    counter.request("use_policy")
    assert runs(rig.step()) == 1
    counter.disarm()
    counter.arm(flying=True)
    assert runs(rig.step()) == 1


def test_a_shadow_has_a_memory_which_neither_comes_from_a_flight_nor_passes_into_one(counter):
    rig = Rig(counter).start()  # one followed step is only a smooth hand-over
    assert runs(rig.run(0.1, 0.02, given=None)) == 6
    assert runs(rig.run(0.2, 0.02)) == 10
    assert runs(rig.run(0.06, 0.02, given=None)) == 3


@pytest.mark.slow
def test_a_gru_that_alula_trains_flies_the_bench_bit_for_bit(tmp_path):
    alula("train", "preset=gru", "engine=fused", "episodes=256", "--out", tmp_path / "run")
    alula("compile", tmp_path / "run", "--out", tmp_path / "module")
    assert load_module(tmp_path / "module").memory_size > 0
    assert alula_json("eval", tmp_path / "module", "engine=fused", "episodes=256")["success"] > 0.98
    result = alula_json("hil", tmp_path / "module", *(f"--scenario={name}" for name in ("tour", "hand_over", "nan")))
    assert result["passed"] and result["bit_exact"]
