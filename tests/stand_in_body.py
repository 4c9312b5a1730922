"""A multirotor in plain Python, with the loops that any autopilot has. North-east-down and forward-right-down."""

import math

G, DT = 9.81, 0.004


def clip(value, low, high):
    return min(max(value, low), high)


def cross(a, b):
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def turned(quat, vector, sense=1):
    """From the body into the world, or back with a sense of -1."""
    axis = [sense * part for part in quat[1:]]
    twist = [a + quat[0] * v for a, v in zip(cross(axis, vector), vector, strict=True)]
    return [v + 2 * t for v, t in zip(vector, cross(axis, twist), strict=True)]


class Body:
    """Its motors are in the order of the vehicle's rotors. `mass_factor` and `wind_ned` may be changed at any time."""

    def __init__(self, vehicle):
        self.vehicle, self.mass_factor, self.wind_ned = vehicle, 1.0, (0.0, 0.0, 0.0)
        self.pos, self.vel, self.omega, self.quat = [0.0] * 3, [0.0] * 3, [0.0] * 3, [1.0, 0.0, 0.0, 0.0]
        self.specific_force = [0.0, 0.0, -G]
        self.throttles = [0.0] * len(vehicle.rotors)
        self.on_ground, self.crashed = True, False
        flip = (1, 1, -1, -1)
        self._effects = [
            [sign * x for x in row] for sign, row in zip(flip, vehicle.effectiveness.tolist(), strict=True)
        ]
        self._mixer = [[sign * x for sign, x in zip(flip, row, strict=True)][1:] for row in vehicle.allocation.tolist()]
        self.bandwidth = 0.9 / (0.02 + vehicle.propulsion.lag_down_s)
        self._trim = [0.0] * 3

    @property
    def height_m(self):
        return -self.pos[2]

    @property
    def speed_m_s(self):
        return math.hypot(*self.vel)

    @property
    def cos_tilt(self):
        return 1 - 2 * (self.quat[1] ** 2 + self.quat[2] ** 2)

    @property
    def yaw(self):
        w, x, y, z = self.quat
        return math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))

    def step(self, commands):
        """Each command is an ESC's throttle."""
        vehicle, propulsion = self.vehicle, self.vehicle.propulsion
        c0, c1, c2 = propulsion.thrust_curve_n
        self.throttles = [
            now + (wanted - now) * DT / (DT / 2 + (propulsion.lag_up_s if wanted > now else propulsion.lag_down_s))
            for now, wanted in zip(self.throttles, commands, strict=True)
        ]
        thrusts_n = [max(c0 + x * (c1 + x * c2), 0.0) * (x > 0.01) for x in self.throttles]
        thrust_n, *torque = (sum(a * b for a, b in zip(row, thrusts_n, strict=True)) for row in self._effects)
        mass_kg = vehicle.mass_kg * self.mass_factor
        if self.on_ground and thrust_n <= mass_kg * G:
            self.specific_force = turned(self.quat, (0, 0, -G), -1)
            return
        air = turned(self.quat, [v - w for v, w in zip(self.vel, self.wind_ned, strict=True)], -1)
        self.specific_force = [-drag * v / mass_kg for drag, v in zip(vehicle.drag_n_per_m_s, air, strict=True)]
        self.specific_force[2] -= thrust_n / mass_kg
        accel = turned(self.quat, self.specific_force)
        accel[2] += G
        for axis in range(3):
            self.vel[axis] += accel[axis] * DT
            self.pos[axis] += self.vel[axis] * DT
            self.omega[axis] += torque[axis] / vehicle.inertia_kg_m2[axis] * DT
        (w, x, y, z), (p, q, r) = self.quat, (rate * DT / 2 for rate in self.omega)
        quat = (
            w - x * p - y * q - z * r,
            x + w * p + y * r - z * q,
            y + w * q + z * p - x * r,
            z + w * r + x * q - y * p,
        )
        self.quat = [part / math.hypot(*quat) for part in quat]
        self.on_ground = self.pos[2] >= 0
        if self.on_ground:
            self.crashed |= self.speed_m_s > 1.5 or self.cos_tilt < 0.8
            self.pos[2], self.vel, self.omega = 0.0, [0.0] * 3, [0.0] * 3
            self.quat = [math.cos(self.yaw / 2), 0.0, 0.0, math.sin(self.yaw / 2)]

    def mix(self, collective, rates):
        """The rate loop. Returns each motor's thrust in the autopilot's own scale."""
        gains = self.bandwidth, self.bandwidth, self.bandwidth / 3
        parts = zip(self.vehicle.inertia_kg_m2, gains, rates, self.omega, strict=True)
        torque = [inertia * gain * (wanted - now) for inertia, gain, wanted, now in parts]
        return [clip(collective + sum(a * b for a, b in zip(row, torque, strict=True)), 0, 1) for row in self._mixer]

    def steer(self, goal, velocity=(0.0, 0.0, 0.0), yaw=math.nan, push=(0.0, 0.0, 0.0)):
        """The position loop. NaN in the goal leaves that axis to the velocity, and NaN in both leaves it level.

        `push` is an acceleration that is fed forward. Returns thrust as a share of the nominal weight, and rates.
        """
        gain, accel = min(self.bandwidth / 8, 3.0), []
        for axis, limit_m_s in enumerate((5.0, 5.0, 1.5)):
            error_m = 0.0 if math.isnan(goal[axis]) else goal[axis] - self.pos[axis]
            error_m_s = clip(0.4 * gain * error_m + velocity[axis], -limit_m_s, limit_m_s) - self.vel[axis]
            if math.isnan(error_m_s):
                accel.append(0.0)
                continue
            self._trim[axis] = clip(self._trim[axis] + 0.3 * gain * error_m_s * DT, -5, 5)
            accel.append(clip(gain * error_m_s, -4, 4) + self._trim[axis] + push[axis])
        down = turned(self.quat, (-accel[0], -accel[1], G - accel[2]), -1)
        size, turn = math.hypot(*down), self.bandwidth / 3.5
        yaw_rate = 0.0 if math.isnan(yaw) else clip(2 * math.remainder(yaw - self.yaw, math.tau), -1, 1)
        return max(down[2], 0.0) / G, [
            clip(-turn * down[1] / size, -4, 4),
            clip(turn * down[0] / size, -4, 4),
            yaw_rate,
        ]
