"""An autopilot's own rate loop, at the far end of a link. It flies the thrust and body rates of an offboard policy."""

import math
from dataclasses import dataclass, replace

from alula.control.actions import MAX_RATES_RAD_S
from alula.control.mixer import mix
from alula.control.rate_loop import RateLoop, RateMemory
from alula.kernels import Random, Scalar, Vec, choose, clamp, lift, maximum
from alula.sim.delay import DelayLine
from alula.vehicle import Vehicle, World
from alula.vehicle.rotors import lag_gain

_TUNE = 0.6  # its bandwidth, times all the lag and delay inside it. PX4's gains for the X500 come to about this.
_YAW_SHARE = 0.25  # of the angular acceleration, as in ArduPilot's defaults


@dataclass(frozen=True)
class StockState:
    in_charge: Scalar  # in this episode
    bandwidth: Scalar
    accel_rad_s2: Scalar
    link: DelayLine
    wanted_b: Vec
    memory: RateMemory
    torque_b: Vec  # where the motors would be by now
    motors: Vec  # as last commanded


class StockLoop:
    """It is tuned to the vehicle as it really is. Its derivative term hurries slow motors, but only their torque."""

    def __init__(self, vehicle: Vehicle, world: World, dt_s: float) -> None:
        self.vehicle, self.world, self.dt_s, self.rate_loop = vehicle, world, dt_s, RateLoop(vehicle)
        self.lag_s = (vehicle.propulsion.lag_up_s + vehicle.propulsion.lag_down_s) / 2

    def start(self, lag_scale: Scalar, motor_delay_s: Scalar, random: Random) -> StockState:
        world, lag_s = self.world, lag_scale * self.lag_s / self.rate_loop.lead
        inside_s = lag_s + motor_delay_s + 1 / (math.tau * self.vehicle.gyro_cutoff_hz)
        delay_s = maximum(random.around(world.link_delay_s, world.link_delay_spread_s), 0.0)
        return StockState(
            in_charge=random.uniform() < world.offboard_share,
            bandwidth=_TUNE * random.around(1, world.rate_gain_spread) / inside_s,
            accel_rad_s2=world.rate_accel_rad_s2 / random.around(1, world.rate_accel_spread),
            link=DelayLine.filled(Vec.zeros(4), delay_s, world.link_delay_s + world.link_delay_spread_s, self.dt_s),
            wanted_b=Vec.zeros(3),
            memory=RateMemory(Vec.zeros(3), lift(0.0)),
            torque_b=Vec.zeros(3),
            motors=Vec(self.vehicle.hover_motors),
        )

    def drive(self, state: StockState, motors: Vec, stream: Vec, omega_b: Vec) -> tuple[StockState, Vec]:
        """`stream` is an action of `Rates`, and then whether it is sent at all. If it is not, `motors` pass through."""
        link, action = state.link.push(stream[:4].map(clamp, -1.0, 1.0))
        most_b = Vec([1.0, 1.0, _YAW_SHARE]) * (state.accel_rad_s2 * self.dt_s)
        wanted_b = state.wanted_b + (Vec(MAX_RATES_RAD_S) * action[1:] - state.wanted_b).map(clamp, -most_b, most_b)
        stiffness = state.bandwidth / self.rate_loop.bandwidth
        memory, torque_b = self.rate_loop.torque(state.memory, wanted_b, omega_b, lift(self.dt_s), stiffness)
        if (lead := self.rate_loop.lead) > 1:
            behind_b = torque_b - state.torque_b
            torque_b = state.torque_b + lead * behind_b
            state = replace(state, torque_b=state.torque_b + lag_gain(self.lag_s / lead, self.dt_s) * behind_b)
        flown = memory, mix(self.vehicle.weight_n * (1 + action[0]), torque_b, self.vehicle)
        memory, motors = choose(state.in_charge & (stream[4] > 0), flown, (state.memory, motors))
        return replace(state, link=link, wanted_b=wanted_b, memory=memory, motors=motors), motors
