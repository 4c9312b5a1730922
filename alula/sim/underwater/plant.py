"""A submersible in water: thruster and joint commands in, loads out."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from alula.control.rotation import rotation_matrix, turned
from alula.firmware_bridge.frames import flip_quat, flip_vector
from alula.kernels import Mat, Random, Scalar, Vec, clamp, concat, cross, norm
from alula.sim.chain import Jointed, accelerations, parts
from alula.sim.delay import DelayLine
from alula.sim.dynamics import Dynamics, Read, Wrench, words
from alula.sim.sensors import Sensors, SensorState
from alula.vehicle import GRAVITY_M_S2, World
from alula.vehicle.rotors import lag_gain
from alula.vehicle.submersible import Submersible

_STOP_RAD = 0.05  # how far full torque presses a joint into its stop


@dataclass(frozen=True)
class Hull:
    """What is drawn for each episode, and hidden from the controller."""

    mass_kg: Scalar  # as the engine has it, with the water that it carries along in any direction
    inertia_kg_m2: Vec
    full_thrust_n: Vec
    gain: Scalar
    drag: Scalar
    current_w: Vec


@dataclass(frozen=True)
class SubmergedState:
    body: Jointed
    airframe: Hull
    commands: DelayLine
    throttle: Vec
    sensors: SensorState
    impulse_w: Vec  # of the rest of the added mass, a step ago


class SubmergedPlant(Dynamics[Submersible, SubmergedState]):
    """No engine has a mass that differs by direction, so the hull is given the middle of its added masses.

    The rest is a force, the change in that water's momentum over the last step. It is stable, being below the hull's.
    """

    body_type = Jointed

    def __init__(self, vehicle: Submersible, world: World, dt_s: float) -> None:
        super().__init__(vehicle, world, dt_s)
        self.sensors, added_kg = Sensors(world, vehicle.gyro_cutoff_hz, dt_s), vehicle.dynamics.added_mass[:3]
        self.carried_kg = (min(added_kg) + max(added_kg)) / 2
        self.uneven_kg = Vec(added_kg) - self.carried_kg
        self.displaced_kg = [link.volume_m3 * vehicle.dynamics.water_kg_m3 for link in vehicle.arm]
        self.link_masses_kg = [link.mass_kg + kg for link, kg in zip(vehicle.arm, self.displaced_kg, strict=True)]

    def coordinates(self, body: Jointed) -> tuple[Vec, Vec]:
        pose, twist = super().coordinates(body)
        return concat(pose, body.joints_rad), concat(twist, body.joint_rates)

    def body_at(self, pose: Vec, twist: Vec) -> Jointed:
        return Jointed(**vars(super().body_at(pose, twist)), joints_rad=pose[7:], joint_rates=twist[6:])

    def start(self, body: Jointed, flying: Scalar, random: Random, flow_share: Scalar | float = 1.0) -> SubmergedState:
        vehicle, world = self.vehicle, self.world
        inertia = Vec(vehicle.inertia_kg_m2) + Vec(vehicle.dynamics.added_mass[3:])
        thrust_n = vehicle.thrust_n * world.thrust_factor * random.around(1, world.thrust_spread)
        lag_s = vehicle.thruster_lag_s * world.motor_lag_factor * random.around(1, world.motor_lag_spread)
        hull = Hull(
            mass_kg=vehicle.mass_kg * world.mass_factor * random.around(1, world.mass_spread) + self.carried_kg,
            inertia_kg_m2=inertia.map(lambda moment: moment * random.around(1, world.inertia_spread)),
            full_thrust_n=Vec(thrust_n * random.around(1, world.rotor_thrust_spread) for _ in vehicle.thrusters),
            gain=lag_gain(lag_s, self.dt_s),
            drag=random.around(1, world.drag_spread),
            current_w=concat(random.direction(2) * (flow_share * random.uniform(0.0, world.current_m_s)), 0.0),
        )
        longest_s = world.delay_s + world.delay_spread_s
        delay_s = random.uniform(max(world.delay_s - world.delay_spread_s, 0.0), longest_s)
        commands = DelayLine.filled(Vec(vehicle.hover_motors), delay_s, longest_s, self.dt_s)
        stopped, sensors = Vec.zeros(len(vehicle.thrusters)), self.sensors.start(body, random)
        return SubmergedState(body, hull, commands, stopped, sensors, self._impulse_w(body, hull))

    def _impulse_w(self, body: Jointed, hull: Hull) -> Vec:
        body_to_world = rotation_matrix(body.quat_wxyz)
        return body_to_world @ (self.uneven_kg * (body_to_world.T @ (body.vel_w - hull.current_w)))

    def drive(self, state: SubmergedState, motors: Vec) -> tuple[SubmergedState, Wrench]:
        vehicle, water, hull, body = self.vehicle, self.vehicle.dynamics, state.airframe, state.body
        commands, motors = state.commands.push(motors.map(clamp, -1.0, 1.0))
        throttle = state.throttle + hull.gain * (motors[: len(state.throttle)] - state.throttle)
        body_to_world, impulse_w = rotation_matrix(body.quat_wxyz), self._impulse_w(body, hull)
        up_b, through_water_b = body_to_world.rows[2], body_to_world.T @ (body.vel_w - hull.current_w)

        twist = concat(through_water_b, body.omega_b)
        damping = hull.drag * (Vec(water.linear_damping) + Vec(water.quadratic_damping) * abs(twist)) * twist
        # The engine's gravity pulls on the carried water too, which weighs nothing here.
        lift_b = (water.buoyancy_n + self.carried_kg * GRAVITY_M_S2) * up_b
        righting_b = cross(Vec(water.buoyancy_centre_b), water.buoyancy_n * up_b)
        uneven_b = body_to_world.T @ (state.impulse_w - impulse_w) / self.dt_s
        munk_b = cross(self.uneven_kg * through_water_b, through_water_b)
        thrust = Mat(vehicle.effectiveness) @ (hull.full_thrust_n * throttle)

        joints = zip(vehicle.arm, motors[len(throttle) :], body.joints_rad, body.joint_rates, strict=True)
        torques = Vec(
            link.torque_n_m * (motor - (angle - clamp(angle, *link.range_rad)) / _STOP_RAD) - link.friction * rate
            for link, motor, angle, rate in joints
        )
        load = concat(thrust - damping + concat(lift_b + uneven_b, righting_b + munk_b), torques)
        for link, part, displaced_kg in zip(vehicle.arm, parts(body, vehicle.arm)[1:], self.displaced_kg, strict=True):
            vel_b = part.linear.T @ concat(twist, body.joint_rates)
            drag_b = hull.drag * (0.5 * water.water_kg_m3 * link.drag_area_m2) * norm(vel_b) * vel_b
            load += part.load(2 * displaced_kg * GRAVITY_M_S2 * up_b - drag_b)  # buoyancy, and the carried water
        state = replace(state, commands=commands, throttle=throttle, impulse_w=impulse_w)
        return state, Wrench(body_to_world @ load[:3], load[3:6], load[6:])

    def integrate(self, state: SubmergedState, wrench: Wrench) -> Jointed:
        """Semi-implicit Euler, as Genesis has it for a body with joints."""
        body, arm, dt_s, body_to_world = state.body, self.vehicle.arm, self.dt_s, rotation_matrix(state.body.quat_wxyz)
        change = dt_s * accelerations(
            parts(body, arm),
            [state.airframe.mass_kg, *self.link_masses_kg],
            [state.airframe.inertia_kg_m2, *(Vec(link.inertia_kg_m2) for link in arm)],
            Vec(link.armature_kg_m2 for link in arm),
            concat(body_to_world.T @ wrench.force_w, wrench.torque_b, wrench.joint_torques),
        )
        vel_w = body.vel_w + body_to_world @ change[:3] + Vec([0.0, 0.0, -GRAVITY_M_S2 * dt_s])
        omega_b, rates = body.omega_b + change[3:6], body.joint_rates + change[6:]
        quat_wxyz = turned(body.quat_wxyz, omega_b * dt_s)
        return Jointed(body.pos_w + vel_w * dt_s, vel_w, quat_wxyz, omega_b, body.joints_rad + rates * dt_s, rates)

    def moved(self, state: SubmergedState, body: Jointed, random: Random) -> SubmergedState:
        return replace(state, body=body, sensors=self.sensors.sense(state.sensors, body, random))

    def hidden(self, state: SubmergedState, control_dt: float) -> Vec:
        hull = state.airframe
        current_b = rotation_matrix(state.body.quat_wxyz).T @ hull.current_w
        return concat(current_b, hull.mass_kg - self.vehicle.mass_kg - self.carried_kg, hull.drag, state.throttle)

    def mjcf(self) -> str:
        chain = ""
        for link, mass_kg in reversed(list(zip(self.vehicle.arm, self.link_masses_kg, strict=True))):
            chain = f"""<body pos="{words(link.joint_pos)}">
                <joint axis="{words(link.axis)}" armature="{link.armature_kg_m2}"/>
                <inertial pos="{words(link.centre)}" mass="{mass_kg}" diaginertia="{words(link.inertia_kg_m2)}"/>
                {chain}</body>"""
        return chain

    def truth(self, read: Read) -> dict[str, Tensor]:
        """With `raw`, the state as marine control has it: north-east-down, roll, pitch and yaw, forward-right-down."""
        names = ("pos_w", "vel_w", "quat_wxyz", "omega_b", "joints_rad", "joint_rates")
        pos_w, vel_w, quat, omega_b, joints, rates = (read(f"body.{name}") for name in names)
        spin = 2 * torch.linalg.cross(vel_w, quat[:, 1:])
        vel_b = vel_w + quat[:, :1] * spin + torch.linalg.cross(spin, quat[:, 1:])
        signs, (w, x, y, z) = quat.new_tensor(flip_vector([1, 1, 1])), (quat * quat.new_tensor(flip_quat([1] * 4))).T
        roll = torch.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
        pitch = torch.asin((2 * (w * y - x * z)).clamp(-1, 1))
        yaw = torch.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        angles = torch.stack([roll, pitch, yaw], 1)
        raw = torch.cat([pos_w * signs, angles, vel_b * signs, omega_b * signs, joints, rates], 1)
        return {"joints_rad": joints, "joint_rates": rates, "current_w": read("airframe.current_w"), "raw": raw}
