"""Fly scenarios through a PX4 that has Alula's adapter: SITL in lockstep, or a board in HITL in real time.

PX4 estimates its own state from simulated sensors, and takes off on its own controller. That controller, in Offboard,
stands in for the module's fallback.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pymavlink.dialects.v20 import common as mavlink

from alula.errors import AlulaError, CheckFailedError
from alula.firmware_bridge.channel import Channel, Relay
from alula.firmware_bridge.frames import AT_REST
from alula.firmware_bridge.links import LinkError, open_link
from alula.firmware_bridge.module import Module
from alula.firmware_bridge.px4_client import SAMPLE_FLOATS, Mode, Px4Client, Report, is_px4_heartbeat, pack_order
from alula.firmware_bridge.status import Phase, Reason
from alula.hil.instruments import Instruments
from alula.hil.outputs import Outputs
from alula.hil.pilot import Answer, Cue, Pilot, Point, Request, Timing
from alula.hil.px4_simulator import Px4Simulator
from alula.hil.scenario import Scenario
from alula.hil.stock_frames import px4_order
from alula.terminal import console

if TYPE_CHECKING:
    from alula.hil.plant import BenchPlant

_SITL_SIMULATOR_PORT, _SITL_COMMAND_PORT, _SITL_INSTANCES = 4560, 14540, 10
_CONNECT_S, _START_S, _HEARTBEAT_S = 60.0, 60.0, 5.0  # of the wall clock; the rest are of PX4's
_BOOT_S, _SETTLE_S, _TAKE_OFF_S, _OBEY_S = 20.0, 90.0, 30.0, 3.0
_STEADY_S, _STEADY_M = 3.0, 0.2  # of the estimate, with the vehicle at rest
_ARRIVED_M, _ARRIVED_M_S, _LEAST_CLIMB_M = 0.15, 0.2, 0.5
_GOAL_PERIOD_S = 0.1
_MOST_MESSAGES = 200  # on one tick

# The rest of a world's sensor settings describe an estimator that is not PX4's.
_NOT_FOR_PX4 = ("position_noise", "velocity_noise", "attitude_noise", "drift", "estimate")
_STOCK_PHASES: dict[int, Phase] = {Mode.OFFBOARD: Phase.GUIDED, Mode.LAND: Phase.LAND, Mode.DESCEND: Phase.DESCEND}


class Px4Pilot(Pilot):
    report_delay_s = 0.05

    def __init__(self, module: Module, simulator: Px4Simulator, commands: Channel, shared: bool, seed: int) -> None:
        """`shared` says that the simulator's channel is also the one for commands."""
        self._module, self._simulator, self._commands, self._shared = module, simulator, commands, shared
        self._client, self._instruments = Px4Client(commands), Instruments(module.vehicle, seed)
        self._clip = module.task().mode.clip
        self.compares = (
            "actions" if module.inputs + module.outputs <= SAMPLE_FLOATS and not module.memory_size else None
        )
        self._vetted = False
        self._timing: Timing | None = None

    def cannot_fly(self, scenario: Scenario) -> str | None:
        events = scenario.events
        if scenario.race:
            return "A track is fixed in PX4's own frame, whose origin the bench cannot set."
        if any(event.curve and not event.stream_hz for event in events):
            return "The adapter starts no curves on board. It takes streamed ones."
        if scenario.offboard:
            return "Offboard, the module runs beside PX4 and not in it."
        if scenario.start.flying:
            return "PX4 has to start on the ground."
        if any(e.freeze or e.nan or e.jump_w or e.announced for e in events) or any(
            key.startswith(_NOT_FOR_PX4) for key in scenario.world
        ):
            return "PX4 makes its own estimate, which the bench cannot alter."
        if any(event.battery_percent is not None for event in events):
            return "PX4 simulates its own battery."
        if any("fence" in event.expect for event in events):
            return "PX4's Hold stops outside the fence, and does not bring the vehicle back in."
        first_s = min(event.at_s for event in events if event.goal_w)
        if any(e.goal_w and e.at_s == first_s and e.goal_w[2] < self._lowest_goal_m for e in events):
            return f"PX4 needs a first goal at least {self._lowest_goal_m:.2f} m high to take off to."
        return None

    @property
    def _lowest_goal_m(self) -> float:
        return self._module.vehicle.rest_height_m + _LEAST_CLIMB_M

    def begin(self, plant: "BenchPlant", fence_w: tuple[Point, Point] | None) -> None:
        self._plant, self._fence_w = plant, fence_w
        self._instruments.restart()
        self._instruments.gyro_vibration_rad_s = plant.world.gyro_noise_rad_s
        self._choice, self._reason, self._took_off = Reason.USE_POLICY, Reason.NONE, False
        self._bias, self._estimate_error_m = (0.0,) * self._module.outputs, 0.0
        if not self._vetted:
            self._vet()
        self._disarm()
        self._find_origin()
        self._simulator.timing()  # only the flight counts

    def step(self, cue: Cue) -> Answer:
        for request in cue.requests:
            self._ask(request, cue.goal_w)
        bias = cue.action_bias or (0.0,) * self._module.outputs
        if cue.goal_w or bias != self._bias:
            self._bias = bias
            packets = self._packets(cue.goal_w, (*cue.vel_w, *cue.accel_w))
            damaged = [packet[:-1] + bytes([packet[-1] ^ 0xFF]) for packet in packets]
            for packet in {"sound": packets, "lost": [], "corrupt": damaged, "duplicated": packets * 2}[cue.packet]:
                self._commands.link.write(packet)

        before, motors, report = self._report, self._exchange(), self._report
        if report.fault and not before.fault:
            self._reason = report.fault
        compared = None
        if report is not before:
            error_w = np.subtract(report.pos_w, self._origin_w) - self._plant.truth[:3]
            self._estimate_error_m = float(np.nan_to_num(np.linalg.norm(error_w)))
            compared = self._compare(report.sample) if report.sample else None
        return Answer(motors, self._phase(), self._reason, compared, self._estimate_error_m)

    def end(self) -> None:
        self._timing = self._simulator.timing()
        with suppress(LinkError):  # whatever ended the flight is the thing to report
            self._disarm()

    def timing(self) -> Timing | None:
        return self._timing

    @property
    def _report(self) -> Report:
        assert self._client.report
        return self._client.report

    def _exchange(self) -> NDArray[np.float32]:
        """One tick of PX4's."""
        simulator, plant = self._simulator, self._plant
        self._client.poll(simulator.time_us / 1e6)
        # Unlike simulated sensors, motion capture would be believed by a real vehicle.
        mocap = plant.estimate if self._vetted and self._module.vehicle.position_source == "mocap" else None
        motors = simulator.step(self._instruments.read(plant.truth, simulator.dt_s, simulator.motors), mocap)
        waiting = (self._commands.receive(0.0) for _ in range(_MOST_MESSAGES))
        self._client.hear(simulator.heard if self._shared else takewhile(bool, waiting))
        return motors

    def _wait(self, done: Callable[[], object], limit_s: float, each_period: Callable[[], None] | None = None) -> bool:
        """Off the scenario's clock. The vehicle moves only if there is something to do on each period."""
        dt_s = self._simulator.dt_s
        for tick in range(round(limit_s / dt_s)):
            if done():
                return True
            if each_period and tick % math.ceil(_GOAL_PERIOD_S / dt_s) == 0:
                each_period()
            motors = self._exchange()
            if each_period:
                self._plant.step(motors)
        return False

    def _failure(self, what: str) -> CheckFailedError:
        said = "".join(f"\n  PX4 said: {text}" for text in self._client.complaints)
        return CheckFailedError(f"{what}{said}")

    def _vet(self) -> None:
        client, url = self._client, self._commands.link.url
        if not self._wait(lambda: client.connected, _BOOT_S):
            raise LinkError(f"No PX4 has sent a heartbeat on {url}, where it should take commands.")
        client.ask_for_reports(self._simulator.dt_s)
        if not self._wait(lambda: client.report, _OBEY_S):
            # SITL reaches its shell only now that it has a simulator, and lockstep outruns anyone typing.
            console.print("Waiting for the adapter: run `alula start` in PX4's shell.")
            deadline = time.monotonic() + _START_S
            while not client.report and time.monotonic() < deadline:
                self._exchange()
        if not client.report:
            raise AlulaError("This PX4 does not report Alula's adapter. Build it in, and run `alula start` in PX4.")
        self._wait(lambda: self._report.mode or self._report.obstacle, _BOOT_S)
        report, expected = client.report, self._module.manifest.code_hash
        if not report.simulated:
            raise AlulaError(f"The PX4 on {url} is neither SITL nor in HITL, so arming it would spin real motors.")
        if report.code_hash != expected:
            raise CheckFailedError(
                f"This PX4 has module {report.code_hash[:12]}, not {str(expected)[:12]}. Build it with this adapter."
            )
        if report.obstacle or not report.mode:
            raise self._failure(f"The adapter cannot fly: {report.obstacle or 'PX4 has not given it a mode'}.")
        self._vetted = True

    def _disarm(self) -> None:
        self._client.kill()
        if not self._wait(lambda: not (self._client.busy or self._report.armed or self._simulator.armed), _OBEY_S):
            raise self._failure("PX4 did not disarm.")

    def _find_origin(self) -> None:
        """Where the plant's origin is in PX4's frame. The plant may just have been put back, to PX4's surprise."""
        recent: deque[Point] = deque(maxlen=round(_STEADY_S / _GOAL_PERIOD_S))

        def steady() -> bool:
            return len(recent) == recent.maxlen and bool(np.ptp(recent, axis=0).max() < _STEADY_M)

        if not self._wait(steady, _SETTLE_S, lambda: recent.append(self._report.pos_w)):
            raise self._failure(f"PX4 found no steady position in {_SETTLE_S:g} s.")
        self._origin_w = np.mean(list(recent)[-5:], axis=0) - self._plant.truth[:3]

    def _packets(self, goal_w: Point | None, motion_w: Sequence[float] = AT_REST) -> list[bytes]:
        """Both controllers are given every goal, so that either can take over."""
        fence_w = (self._origin_w + self._fence_w).tolist() if self._fence_w else None
        there_w = (self._origin_w + goal_w).tolist() if goal_w else None
        order = pack_order(
            there_w, heading_rad=0.0, streamed=True, fence_w=fence_w, action_bias=self._bias, motion_w=motion_w
        )
        return [
            self._client.order_packet(order),
            *([self._client.offboard_packet(there_w, 0.0, motion_w)] if there_w else []),
        ]

    def _ask(self, request: Request, goal_w: Point | None) -> None:
        match request:
            case "policy" | "fallback":
                self._choice = self._reason = Reason.USE_POLICY if request == "policy" else Reason.USE_FALLBACK
                if self._took_off:
                    self._client.set_mode(self._chosen_mode())
            case "land":
                self._reason = Reason.LAND_NOW
                self._client.set_mode(Mode.LAND)
            case "kill":
                self._reason = Reason.KILL
                self._client.kill()
            case _ if self._reason != Reason.KILL:
                self._take_off(goal_w[2] if goal_w else self._lowest_goal_m)

    def _chosen_mode(self) -> int:
        return (self._choice == Reason.USE_POLICY and self._report.mode) or Mode.OFFBOARD

    def _take_off(self, height_m: float) -> None:
        """Straight up, on PX4's own controller."""
        client, truth = self._client, self._plant.truth
        above_w = float(truth[0]), float(truth[1]), height_m

        def stream() -> None:
            for packet in self._packets(above_w):
                self._commands.link.write(packet)

        def insist() -> None:
            stream()
            if not client.busy and self._report.nav_state != Mode.OFFBOARD:
                client.set_mode(Mode.OFFBOARD)
            elif not client.busy:
                client.arm()

        def arrived() -> bool:
            off_m = np.linalg.norm(self._origin_w + above_w - self._report.pos_w)
            return bool(off_m < _ARRIVED_M and np.linalg.norm(truth[3:6]) < _ARRIVED_M_S)

        if not self._wait(lambda: self._report.armed, _TAKE_OFF_S, insist):
            raise self._failure("PX4 refused to arm in Offboard. A ground station shows why.")
        if not self._wait(arrived, _TAKE_OFF_S, stream):
            raise self._failure(
                "PX4's own controller did not reach a steady hover. `alula hil --serve px4` prints the parameters "
                "that this vehicle needs."
            )
        self._took_off, self._reason = True, Reason.TAKE_OFF
        if self._choice == Reason.USE_POLICY:
            client.set_mode(self._chosen_mode())
            if not self._wait(lambda: self._report.engaged, _OBEY_S, stream):
                raise self._failure("PX4 did not hand its motors to the adapter.")

    def _phase(self) -> Phase:
        if not self._simulator.armed:
            return Phase.LATCHED if self._reason == Reason.KILL else Phase.DISARMED
        report = self._report
        return report.phase if report.engaged else _STOCK_PHASES.get(report.nav_state, Phase.HOLD)

    def _compare(self, sample: tuple[float, ...]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The whole step cannot be replayed, as a link drops reports. The network keeps no state, so it can."""
        actions, observations = self._module.outputs, self._module.inputs
        on_host = self._module.policy(sample[actions : actions + observations]) + np.float32(0)  # its zero bias
        return np.array(sample[:actions], np.float32), on_host.clip(*self._clip)


def _sitl_commands(simulator_url: str) -> str:
    instance = int(simulator_url.rpartition(":")[2]) - _SITL_SIMULATOR_PORT
    if instance not in range(_SITL_INSTANCES):
        raise AlulaError(f"{simulator_url} is not one of SITL's usual ports, so give its other link: --commands URL.")
    return f"udpin://:{_SITL_COMMAND_PORT + instance}"


def _require_hitl(channel: Channel) -> None:
    heartbeat = channel.wait_for("HEARTBEAT", _HEARTBEAT_S, is_px4_heartbeat)
    if not heartbeat:
        raise LinkError(f"What answers on {channel.link.url} is not a PX4.")
    if not heartbeat.base_mode & mavlink.MAV_MODE_FLAG_HIL_ENABLED:
        raise AlulaError(f"The PX4 on {channel.link.url} is not in HITL. Set SYS_HITL to 1, and restart it.")


@contextmanager
def px4_pilot(
    module: Module, link: str, *, commands: str | None = None, station: str | None = None, seed: int = 0
) -> Iterator[Px4Pilot]:
    """SITL calls a `tcpin` link, and takes `commands` on another. Any other link is a board's, and carries both."""
    dt_s, sitl = module.require_flight().sim_dt, link.startswith("tcpin:")
    if commands and not sitl:
        raise AlulaError("A board takes its commands on the one link. Only SITL, which calls tcpin, has a second.")
    with ExitStack() as links:
        channel = for_commands = Channel(links.enter_context(open_link(link)))
        if sitl:
            for_commands = Channel(links.enter_context(open_link(commands or _sitl_commands(channel.link.url))))
        if station:
            for_commands.relay = Relay(relayed := links.enter_context(open_link(station)))
            console.print(f"Relaying a ground station on {relayed.url}")
        simulator = Px4Simulator(channel, Outputs(module.vehicle, px4_order(module.vehicle)), dt_s, speed=math.inf)
        console.print(f"Waiting for PX4 on {channel.link.url}")
        if not simulator.await_autopilot(_CONNECT_S):
            raise LinkError(f"PX4 did not come to {channel.link.url} in {_CONNECT_S:g} s.")
        if not sitl:
            _require_hitl(channel)
        yield Px4Pilot(module, simulator, for_commands, not sitl, seed)
