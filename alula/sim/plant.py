"""The simulated multirotor: motor commands in, wrench out. Either engine then moves the body."""

from dataclasses import dataclass, replace
from typing import Any

from alula.control.controller import initial_throttle
from alula.control.rotation import rotation_matrix
from alula.control.state import Motion
from alula.kernels import Mat, Random, Scalar, Vec, clamp, concat, cross, dot, sqrt, where
from alula.sim.air import Air, stirred
from alula.sim.delay import DelayLine
from alula.sim.dynamics import Dynamics, Read, Wrench
from alula.sim.rigid_body import integrate, stop_at_ground
from alula.sim.sensors import Sensors, SensorState
from alula.sim.stock_loop import StockLoop, StockState
from alula.sim.task import TOUCHING_M
from alula.vehicle import Vehicle, World
from alula.vehicle.rotors import lag_gain, spool, supply, throttle_for, thrust_fraction

# Around the margins that a default module must keep: twice the motor lag, and 40 ms of delay.
_STRESS_LAG_SCALE = (1.6, 2.2)
_STRESS_DELAY_S = (0.032, 0.044)


@dataclass(frozen=True)
class Airframe:
    """What is drawn for each episode, and hidden from the controller."""

    mass_kg: Scalar
    inertia_kg_m2: Vec
    full_thrust_n: Vec
    gain_up: Scalar
    gain_down: Scalar
    delay_s: Scalar
    wind_w: Vec
    scales: dict[str, Scalar]  # of `torque` and `drag`, in a world that varies them


@dataclass(frozen=True)
class PlantState:
    body: Motion
    airframe: Airframe
    commands: DelayLine
    throttle: Vec
    rotor_momentum: Scalar  # of all rotors, along body z
    sensors: SensorState
    gusts_w: tuple[Vec, ...]  # one in a world with turbulence, and otherwise none to carry
    stock: tuple[StockState, ...]  # likewise, in a world with offboard episodes


class Plant(Dynamics[Vehicle, PlantState]):
    def __init__(self, vehicle: Vehicle, world: World, dt_s: float) -> None:
        super().__init__(vehicle, world, dt_s)
        self.sensors = Sensors(world, vehicle.gyro_cutoff_hz, dt_s)
        self.air, self.stock_loop = Air(vehicle), StockLoop(vehicle, world, dt_s)

    def command(self, motors: Vec, action: Vec) -> Vec:
        """Offboard, the policy's action goes to the autopilot, and its motors nowhere."""
        return concat(motors, action, 1.0) if self.world.offboard_share else motors

    def start(self, body: Motion, flying: Scalar, random: Random, flow_share: Scalar | float = 1.0) -> PlantState:
        vehicle, propulsion, world = self.vehicle, self.vehicle.propulsion, self.world
        throttle = initial_throttle(vehicle, flying)
        motors = self._thrust_fractions(throttle)
        lag_scale = world.motor_lag_factor * random.around(1, world.motor_lag_spread)
        longest_delay_s = world.delay_s + world.delay_spread_s
        delay_s = random.uniform(max(world.delay_s - world.delay_spread_s, 0.0), longest_delay_s)
        if world.stress_share:
            draw, longest_delay_s = random.uniform(), max(longest_delay_s, _STRESS_DELAY_S[1])
            lag_scale = where(draw < world.stress_share / 2, random.uniform(*_STRESS_LAG_SCALE), lag_scale)
            delay_s = where(draw > 1 - world.stress_share / 2, random.uniform(*_STRESS_DELAY_S), delay_s)
        commands = DelayLine.filled(motors, delay_s, longest_delay_s, self.dt_s)
        full_thrust_n = propulsion.full_thrust_n * world.thrust_factor * random.around(1, world.thrust_spread)
        spreads = {"torque": world.torque_spread, "drag": world.drag_spread}
        airframe = Airframe(
            mass_kg=vehicle.mass_kg * world.mass_factor * random.around(1, world.mass_spread),
            inertia_kg_m2=Vec(moment * random.around(1, world.inertia_spread) for moment in vehicle.inertia_kg_m2),
            full_thrust_n=Vec(full_thrust_n * random.around(1, world.rotor_thrust_spread) for _ in vehicle.rotors),
            gain_up=lag_gain(propulsion.lag_up_s * lag_scale, self.dt_s),
            gain_down=lag_gain(propulsion.lag_down_s * lag_scale, self.dt_s),
            delay_s=delay_s,
            wind_w=concat(random.direction(2) * (flow_share * random.uniform(0.0, world.wind_m_s)), 0.0),
            scales={name: random.around(1, spread) for name, spread in spreads.items() if spread},
        )
        sensors = self.sensors.start(body, random)
        gusts_w = (random.normal(world.turbulence_m_s, 3),) if world.turbulence_m_s else ()
        stock = (self.stock_loop.start(lag_scale, delay_s, random),) if world.offboard_share else ()
        return PlantState(body, airframe, commands, throttle, self._rotor_momentum(motors), sensors, gusts_w, stock)

    def drive(self, state: PlantState, motors: Vec) -> tuple[PlantState, Wrench]:
        vehicle, airframe, body = self.vehicle, state.airframe, state.body
        if state.stock:
            rotors, omega_b = len(vehicle.rotors), state.sensors.estimate.omega_b
            stock, motors = self.stock_loop.drive(state.stock[0], motors[:rotors], motors[rotors:], omega_b)
            state = replace(state, stock=(stock,))
        commands, motors = state.commands.push(motors.map(clamp, 0.0, 1.0))
        command = motors.map(lambda motor: throttle_for(motor, vehicle.propulsion))
        command *= supply(vehicle, self._thrust_fractions(state.throttle))
        throttle = state.throttle.map(spool, command, airframe.gain_up, airframe.gain_down)
        fractions = self._thrust_fractions(throttle)

        momentum = self._rotor_momentum(fractions)
        reaction_b = Vec([0.0, 0.0, (state.rotor_momentum - momentum) / self.dt_s])
        gyroscopic_b = cross(Vec([0.0, 0.0, momentum]), body.omega_b)

        body_to_world = rotation_matrix(body.quat_wxyz)
        air_b = body_to_world.T @ sum(state.gusts_w, airframe.wind_w - body.vel_w)
        thrusts, torques = self.air.rotor_loads(fractions, air_b, body.omega_b, body.pos_w[2], body_to_world.rows[2])
        lift = concat(
            Mat(vehicle.effectiveness[:3]) @ (airframe.full_thrust_n * thrusts),
            dot(Vec(vehicle.effectiveness[3]), airframe.full_thrust_n * torques) * airframe.scales.get("torque", 1.0),
        )
        drag_b, drag_torque_b = (
            load * airframe.scales.get("drag", 1.0)
            for load in self.air.drag_b(fractions.map(sqrt), air_b, body.omega_b)
        )
        torque_b = lift[1:] + reaction_b + gyroscopic_b + drag_torque_b
        wrench = Wrench(body_to_world @ (Vec([0.0, 0.0, lift[0]]) + drag_b), torque_b)
        return replace(state, commands=commands, throttle=throttle, rotor_momentum=momentum), wrench

    def integrate(self, state: PlantState, wrench: Wrench) -> Motion:
        free = integrate(state.body, wrench, state.airframe.mass_kg, state.airframe.inertia_kg_m2, self.dt_s)
        return stop_at_ground(state.body, free, self.vehicle.rest_height_m)

    def moved(self, state: PlantState, body: Motion, random: Random) -> PlantState:
        # Either engine's velocity is the mean over the step just taken. A sensor would give that at its end.
        sensed = replace(body, vel_w=1.5 * body.vel_w - 0.5 * state.body.vel_w)
        sensors, air_w = self.sensors.sense(state.sensors, sensed, random), state.airframe.wind_w - body.vel_w
        gusts_w = tuple(stirred(gust, air_w, self.world.turbulence_m_s, self.dt_s, random) for gust in state.gusts_w)
        return replace(state, body=body, sensors=sensors, gusts_w=gusts_w)

    def hidden(self, state: PlantState, control_dt: float) -> Vec:
        vehicle, airframe = self.vehicle, state.airframe
        return concat(
            airframe.full_thrust_n.sum() / (airframe.mass_kg * vehicle.propulsion.full_thrust_n / vehicle.mass_kg),
            airframe.gain_up / self.dt_s,
            airframe.delay_s / control_dt,
            where(state.body.pos_w[2] < vehicle.rest_height_m + TOUCHING_M, 1.0, 0.0),
        )

    def mjcf(self) -> str:
        half_x, half_y = (max(abs(rotor.pos_b[axis]) for rotor in self.vehicle.rotors) for axis in (0, 1))
        return f'<geom type="box" size="{half_x} {half_y} {self.vehicle.rest_height_m}"/>'

    def truth(self, read: Read) -> dict[str, Any]:
        return {"wind_w": read("airframe.wind_w")}

    def _thrust_fractions(self, throttle: Vec) -> Vec:
        return throttle.map(lambda value: thrust_fraction(value, self.vehicle.propulsion))

    def _rotor_momentum(self, fractions: Vec) -> Scalar:
        propulsion = self.vehicle.propulsion
        spins = Vec(rotor.spin_sign for rotor in self.vehicle.rotors)
        return propulsion.rotor_inertia_kg_m2 * propulsion.full_speed_rad_s * dot(spins, fractions.map(sqrt))
