"""Stand-ins for PX4 and ArduPilot Copter that fly, and keep each stack's own defaults and habits until `set_up`.

They follow those stacks' sources and documents, and have not been compared with the real ones.
"""

# ruff: noqa: RUF012
import math
import struct

from pymavlink.dialects.v20 import ardupilotmega as mavlink
from stand_in_body import DT, Body, G, clip
from stand_in_services import ACCEPTED, DENIED, FAILED, LATER, Services

SITE = (47.3977507, 8.5456075, 488.0)
METRES_PER_DEG = 6_371_000 * math.pi / 180
NAN = math.nan
FREE = (NAN, NAN, NAN)


def flip(vector):
    return [vector[0], -vector[1], -vector[2]]


class StandIn(Services):
    """`body` is the truth, `mode` is a name, and `modes` has each (time, mode). The vehicle is a quad X."""

    def __init__(self, vehicle, **options):
        super().__init__(self.DEFAULTS, **options)
        self.body, self.vehicle = Body(vehicle), vehicle
        self.armed = self.killed = self.gps_fix = self.hitl = False
        self.landed = self.ready = self.has_rc = self.has_origin = True
        self.battery, self.resets, self.channels, self.site = 0.95, 0, [1500] * 4 + [1000] * 12, SITE
        self.modes, self.spun = [], []  # the second has each motor that was tested, from 0
        self.collective, self.commands_sent = 0.0, [0.0] * 4
        self.setpoint, self.setpoint_s, self.landed_s = None, -math.inf, 0.0
        self.periods_s = {"HEARTBEAT": 1.0, "SYS_STATUS": 1.0}
        bearings = [math.atan2(-rotor.pos_b[1], rotor.pos_b[0]) for rotor in vehicle.rotors]
        self.rotor_of_motor = [
            max(range(4), key=lambda i, deg=deg: math.cos(bearings[i] - math.radians(deg)))
            for deg in (45, -135, -45, 135)
        ]
        self.enter(self.FIRST_MODE)

    def enter(self, mode):
        self.mode, self.goal = mode, [p + 0.4 * v for p, v in zip(self.body.pos, self.body.vel, strict=True)]
        self.modes.append((self.time_s, mode))

    def pilot_switch(self, mode):
        """The pilot then keeps the sticks centred."""
        self.enter(mode)

    def kill(self):
        self.killed = True

    def throttle(self, thrust):
        factor, lowest, highest = self.thrust_model()
        s = (math.sqrt((1 - factor) ** 2 + 4 * factor * thrust) - 1 + factor) / (2 * factor) if factor else thrust
        return lowest + s * (highest - lowest)

    def hover_thrust(self):
        """In its own scale, as if it had learned it."""
        factor, lowest, highest = self.thrust_model()
        c0, c1, c2 = self.vehicle.propulsion.thrust_curve_n
        s = ((math.sqrt(c1**2 - 4 * c2 * (c0 - self.vehicle.weight_n / 4)) - c1) / (2 * c2) - lowest) / (
            highest - lowest
        )
        return factor * s * s + (1 - factor) * s

    def steered(self, goal, velocity=(0.0, 0.0, 0.0), yaw=NAN, push=(0.0, 0.0, 0.0)):
        if self.landed and not (goal[2] < -0.1 or velocity[2] < 0):
            return 0.0, [0.0] * 3
        weights, rates = self.body.steer(goal, velocity, yaw, push)
        return clip(weights * self.hover_thrust(), 0, 1), rates

    def position_target(self):
        m = self.setpoint
        velocity = (0.0, 0.0, 0.0) if m.type_mask & 0b111000 else (m.vx, m.vy, m.vz)
        push = (0.0, 0.0, 0.0) if m.type_mask & 0b111000000 else (m.afx, m.afy, m.afz)
        return self.steered((m.x, m.y, m.z), velocity, NAN if m.type_mask & 0x400 else m.yaw, push)

    def descending(self):
        return self.steered((*self.goal[:2], NAN), (0.0, 0.0, 0.6))

    def motors(self):
        self.collective, rates = self.control()
        return [self.throttle(thrust) for thrust in self.body.mix(self.collective, rates)]

    def step(self):
        self.time_s += DT
        self.supervise()
        if self.armed and not self.killed:
            self.commands_sent = self.motors()
        else:
            self.collective, self.commands_sent = 0.0, [0.0] * 4
        self.body.step(self.commands_sent)
        if not self.body.on_ground:
            self.landed, self.landed_s = False, self.time_s
        elif self.time_s - self.landed_s > 0.5:
            self.landed = True
        self.stream()

    def run(self, seconds):
        """With nobody listening."""
        for _ in range(round(seconds / DT)):
            self.step()
        self.outbox.clear()

    def command_400(self, m):
        if m.param1 == 1 and not self.armed:
            if not self.ready:
                self.say("Preflight Fail: compass not calibrated")
                return self.NOT_READY
            self.armed, self.landed_s = True, self.time_s
        elif m.param1 == 0:
            if not self.landed and m.param2 != 21196:
                return DENIED
            self.armed = False
        return ACCEPTED

    @property
    def boot_ms(self):
        return round(1000 * self.time_s)

    def send_heartbeat(self):
        flags, status = 1 | 128 * self.shows_armed() | 32 * self.hitl, 8 if self.killed else 4 if self.armed else 3
        self.mav.heartbeat_send(2, self.AUTOPILOT, flags, self.NUMBERS[self.mode], status)

    def shows_armed(self):
        return self.armed

    def send_sys_status(self):
        healthy = 0b101111 | self.has_rc << 16 | self.ready << 28
        self.mav.sys_status_send(healthy, healthy, healthy, 0, 16000, -1, round(100 * self.battery), *[0] * 6)

    def send_attitude_quaternion(self):
        self.mav.attitude_quaternion_send(self.boot_ms, *self.body.quat, *self.body.omega)

    def send_local_position_ned(self):
        self.mav.local_position_ned_send(self.boot_ms, *self.body.pos, *self.body.vel)

    def place(self, pos):
        lat_deg = self.site[0] + pos[0] / METRES_PER_DEG
        lon_deg = self.site[1] + pos[1] / METRES_PER_DEG / math.cos(math.radians(lat_deg))
        return round(lat_deg * 1e7), round(lon_deg * 1e7), round(1e3 * (self.site[2] - pos[2]))

    def send_global_position_int(self):
        if self.has_origin:
            speeds = (round(100 * clip(v, -300, 300)) for v in self.body.vel)
            self.mav.global_position_int_send(
                self.boot_ms, *self.place(self.body.pos), round(1e3 * self.body.height_m), *speeds, 0
            )

    def send_home_position(self):
        if self.has_origin:
            self.mav.home_position_send(*self.place((0, 0, 0)), 0, 0, 0, (1, 0, 0, 0), 0, 0, 0)

    def send_gps_raw_int(self):
        self.mav.gps_raw_int_send(1000 * self.boot_ms, 3 * self.gps_fix, *[0] * 8)

    def send_attitude_target(self):
        self.mav.attitude_target_send(self.boot_ms, 0, (1, 0, 0, 0), 0, 0, 0, self.collective / self.boost())

    def boost(self):
        return 1.0

    def send_extended_sys_state(self):
        self.mav.extended_sys_state_send(0, 1 if self.landed else 2)

    def send_rc_channels(self):
        self.mav.rc_channels_send(self.boot_ms, 16, *self.channels, 65535, 65535, 255)

    def send_servo_output_raw(self):
        pulses = [round(1000 + 1000 * self.commands_sent[rotor]) for rotor in self.rotor_of_motor]
        self.mav.servo_output_raw_send(1000 * self.boot_ms % 2**32, 0, *pulses, 0, 0, 0, 0)


class Px4StandIn(StandIn):
    """With a `module`, it also has Alula's adapter, as External 1. `shadow` starts that in shadow mode."""

    AUTOPILOT, FIRST_MODE, NOT_READY = mavlink.MAV_AUTOPILOT_PX4, "Position", LATER
    NUMBERS = {
        name: main << 16 | sub << 24
        for name, main, sub in [
            *[("Manual", 1, 0), ("Altitude", 2, 0), ("Position", 3, 0), ("Offboard", 6, 0), ("Takeoff", 4, 2)],
            *[("Hold", 4, 3), ("Return", 4, 5), ("Land", 4, 6), ("Alula", 4, 11)],
        ]
    }
    # As the airframe of the X500 V2 leaves them.
    DEFAULTS = (
        {"SYS_AUTOSTART": 4019, "SYS_HITL": 0, "CA_AIRFRAME": 0, "CA_R_REV": 0, "CA_ROTOR_COUNT": 4, "THR_MDL_FAC": 0.0}
        | {"RC_MAP_FLTMODE": 0, "RC_MAP_KILL_SW": 0, "COM_RC_IN_MODE": 3, "COM_RC_OVERRIDE": 1, "COM_OF_LOSS_T": 1.0}
        | {"COM_OBL_RC_ACT": 0, "COM_DISARM_LAND": 2.0, "COM_DISARM_PRFLT": 10.0, "MIS_TAKEOFF_ALT": 2.5}
        | {"EKF2_GPS_CTRL": 7, "EKF2_OF_CTRL": 1, "EKF2_EV_CTRL": 0}
        | {"GF_ACTION": 2, "GF_MAX_HOR_DIST": 0.0, "GF_MAX_VER_DIST": 0.0}
        | {f"COM_FLTMODE{slot}": -1 for slot in range(1, 7)}
        | {
            f"PWM_MAIN_{key}{pin}": value
            for pin in range(1, 5)
            for key, value in [("FUNC", 100 + pin), ("MIN", 1000), ("MAX", 2000)]
        }
        | {
            f"CA_ROTOR{index}_{key}": value
            for index, rotor in enumerate(
                [(0.25, 0.25, 0.05), (-0.25, -0.25, 0.05), (0.25, -0.25, -0.05), (-0.25, 0.25, -0.05)]
            )
            for key, value in zip(("PX", "PY", "KM", "AX", "AY", "AZ"), (*rotor, 0.0, 0.0, -1.0), strict=True)
        }
    )

    def __init__(self, vehicle, module=None, shadow=False, **options):
        self.module, self.shadow, self.fault, self.wanted, self.flown = module, shadow, 0, None, False
        self.order, self.order_s, self.fence = None, None, None
        super().__init__(vehicle, **options)
        lowest_us = round(1000 + 1000 * vehicle.propulsion.idle_throttle)
        self.parameters |= {f"PWM_MAIN_MIN{pin}": lowest_us for pin in range(1, 5)}

    def set_up(self):
        """As the manual says, with motion capture."""
        self.parameters |= {"RC_MAP_FLTMODE": 5, "COM_FLTMODE1": 2, "RC_MAP_KILL_SW": 6, "COM_RC_OVERRIDE": 3}
        self.parameters |= {"COM_OF_LOSS_T": 0.3, "COM_OBL_RC_ACT": 5, "COM_DISARM_LAND": -1.0, "THR_MDL_FAC": 0.75}
        self.parameters |= {"EKF2_EV_CTRL": 15, "EKF2_OF_CTRL": 0, "GF_MAX_HOR_DIST": 200.0, "GF_MAX_VER_DIST": 60.0}
        return self

    def thrust_model(self):
        return self.parameters["THR_MDL_FAC"], self.vehicle.propulsion.idle_throttle, 1.0

    def enter(self, mode, failsafe=False):
        super().enter(mode)
        if not failsafe:
            self.wanted = mode
        if mode == "Alula":
            self.order, self.order_s, self.fault = (flip(self.body.pos), -self.body.yaw, [0.0] * 6), None, 0
            here = flip(self.body.pos)
            self.module.reset()
            box = [[p + sign * side for p, side in zip(here, (3, 3, 2), strict=True)] for sign in (-1, 1)]
            self.module.set_fence(*self.fence or box)

    def move_sticks(self):
        bit = 2 if self.mode == "Offboard" else 1 if self.mode in ("Takeoff", "Hold", "Return", "Land") else 0
        if self.parameters["COM_RC_OVERRIDE"] & bit:
            self.enter("Position")

    def has_stream(self):
        return self.time_s - self.setpoint_s <= self.parameters["COM_OF_LOSS_T"]

    def on_set_attitude_target(self, m):
        self.setpoint, self.setpoint_s = m, self.time_s

    on_set_position_target_local_ned = on_set_attitude_target

    def on_tunnel(self, m):
        if self.module and m.payload_type == 0 and m.payload_length == 72 + 4 * self.module.outputs:
            _, kind, *v = struct.unpack_from("<4sI16f", bytes(m.payload))
            if kind and self.order:
                heading = self.order[1] if math.isnan(v[3]) else -v[3]
                self.order, self.order_s = (flip(v[:3]), heading, flip(v[4:7]) + flip(v[7:10])), self.time_s
            if not math.isnan(v[10]):
                self.fence = (v[10], -v[14], -v[15]), (v[13], -v[11], -v[12])
                self.module.set_fence(*self.fence)

    def command_511(self, m):
        return FAILED if m.param1 == 0 else super().command_511(m)  # the heartbeat's rate is fixed

    def command_176(self, m):
        mode = next((name for name, n in self.NUMBERS.items() if n == int(m.param2) << 16 | int(m.param3) << 24), None)
        unusable = mode == "Alula" and (not self.module or self.shadow or self.landed)
        if not mode or unusable or (mode == "Offboard" and not self.has_stream()):
            return LATER
        if mode != self.mode or self.wanted != mode:
            self.enter(mode)
        return ACCEPTED

    def command_22(self, m):
        """Its height is above sea level, and one that is too low is raised."""
        self.enter("Takeoff")
        height_m = self.parameters["MIS_TAKEOFF_ALT"] if math.isnan(m.param7) else m.param7 - self.site[2]
        self.goal[2] = -max(height_m, 0.5)
        return ACCEPTED

    def command_310(self, m):
        if not self.armed:
            self.spun.append(int(m.param5) - 1)
        return DENIED if self.armed else ACCEPTED

    def supervise(self):
        if self.mode == "Offboard" and not self.has_stream():
            action = self.parameters["COM_OBL_RC_ACT"]
            self.armed &= action < 6
            self.enter({0: "Position", 1: "Altitude", 3: "Return", 4: "Land"}.get(action, "Hold"), failsafe=True)
        elif self.wanted == "Offboard" != self.mode and self.has_stream():
            self.enter("Offboard")  # the failsafe ends when the stream comes back
        elif self.mode == "Takeoff" and not self.landed and self.body.pos[2] < self.goal[2] + 0.3:
            goal = self.goal
            self.enter("Hold")
            self.goal = goal
        self.flown = self.armed and (self.flown or not self.landed)
        patience_s = self.parameters["COM_DISARM_LAND" if self.flown else "COM_DISARM_PRFLT"]
        if self.armed and self.landed and 0 < patience_s < self.time_s - self.landed_s:
            self.armed = False

    def control(self):
        if self.mode == "Land":
            return self.descending()
        if self.mode != "Offboard":
            return self.steered(self.goal)
        if (m := self.setpoint).get_type() == "SET_ATTITUDE_TARGET":  # held until the time-out, however old
            return m.thrust, (m.body_roll_rate, m.body_pitch_rate, m.body_yaw_rate)
        return self.position_target()

    def motors(self):
        if self.mode != "Alula":
            return super().motors()
        body, (goal_w, heading_rad, motion_w) = self.body, self.order
        # A sensor that never changes counts as frozen.
        jitter = 1e-5 * math.sin(977 * self.time_s)
        fractions = self.module.step(
            time_s=self.time_s,
            pos_w=[p + jitter for p in flip(body.pos)],
            vel_w=flip(body.vel),
            quat_wxyz=[body.quat[0], *(q + jitter for q in flip(body.quat[1:]))],
            omega_b=[w + jitter for w in flip(body.omega)],
            setpoint=goal_w,
            heading_rad=heading_rad,
            setpoint_vel_w=motion_w[:3],
            setpoint_accel_w=motion_w[3:],
            setpoint_age_s=0.0 if self.order_s is None else self.time_s - self.order_s,
            resets=self.resets,
        )
        if self.module.mode != "policy":
            self.fault = int(self.module.reason)
            self.enter("Hold")
        c0, c1, c2 = self.vehicle.propulsion.thrust_curve_n
        return [
            (math.sqrt(max(c1**2 - 4 * c2 * (c0 - f * (c0 + c1 + c2)), 0)) - c1) / (2 * c2) for f in fractions.tolist()
        ]

    def send_debug_float_array(self):
        if self.module:
            digest = bytes.fromhex(self.module.manifest.code_hash) + b"\0"
            engaged = self.mode == "Alula"
            data = [int.from_bytes(digest[at : at + 3]) for at in range(0, 33, 3)]
            data += [-1, 3, 1] if self.shadow else [23, 0, 2 * engaged]
            data += [4 if self.fault else 1, int(engaged), self.fault, 23 if engaged else 4, self.armed, self.hitl]
            data += self.body.pos
            self.mav.debug_float_array_send(1000 * self.boot_ms, b"alula", 1, data + [0] * (58 - len(data)))

    def send_odometry(self):
        body, unknown = self.body, [NAN] * 21
        fields = 1000 * self.boot_ms, 1, 1, *body.pos, body.quat, *body.vel, *body.omega, unknown, unknown
        self.mav.odometry_send(*fields, self.resets)

    def send_highres_imu(self):
        self.mav.highres_imu_send(1000 * self.boot_ms, *self.body.specific_force, *self.body.omega, *[0] * 7, 63)


class ArduPilotStandIn(StandIn):
    AUTOPILOT, FIRST_MODE, NOT_READY, bytewise = mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA, "Stabilize", FAILED, False
    NUMBERS = {"Stabilize": 0, "AltHold": 2, "Guided": 4, "Loiter": 5, "RTL": 6, "Land": 9, "Brake": 17}
    DEFAULTS = (
        {"SYSID_MYGCS": 255, "FRAME_CLASS": 1, "FRAME_TYPE": 1, "AHRS_EKF_TYPE": 3, "FLTMODE_CH": 5, "DISARM_DELAY": 10}
        | {"MOT_THST_EXPO": 0.65, "MOT_SPIN_MIN": 0.15, "MOT_SPIN_MAX": 0.95, "MOT_PWM_MIN": 1000, "MOT_PWM_MAX": 2000}
        | {"ATC_ANGLE_BOOST": 1, "ATC_ACCEL_R_MAX": 110000.0, "ATC_ACCEL_P_MAX": 110000.0, "ATC_ACCEL_Y_MAX": 27000.0}
        | {"GUID_OPTIONS": 0, "GUID_TIMEOUT": 3.0, "FS_GCS_ENABLE": 0, "FS_GCS_TIMEOUT": 5.0, "FS_OPTIONS": 16}
        | {"FENCE_ENABLE": 0, "FENCE_ACTION": 1, "FENCE_TYPE": 7, "FENCE_RADIUS": 300.0, "FENCE_ALT_MAX": 100.0}
        | {"EK3_SRC1_POSXY": 3, "EK3_SRC1_VELXY": 3}
        | {f"FLTMODE{slot}": 0 for slot in range(1, 7)}
        | {f"RC{channel}_OPTION": 0 for channel in range(1, 17)}
        | {f"SERVO{pin}_FUNCTION": 32 + pin for pin in range(1, 5)}
    )

    def __init__(self, vehicle, **options):
        self.station_s, self.station_lost, self.testing_until_s, self.rates = None, False, 0.0, [0.0] * 3
        super().__init__(vehicle, **options)

    def set_up(self):
        self.parameters |= {"GUID_OPTIONS": 8, "GUID_TIMEOUT": 0.3, "FLTMODE1": 5, "RC7_OPTION": 31, "FENCE_ENABLE": 1}
        self.parameters |= {"FS_GCS_ENABLE": 7, "FS_GCS_TIMEOUT": 2.0, "SYSID_MYGCS": 254}
        self.parameters |= {"EK3_SRC1_POSXY": 6, "EK3_SRC1_VELXY": 6}
        return self

    def thrust_model(self):
        return tuple(self.parameters[name] for name in ("MOT_THST_EXPO", "MOT_SPIN_MIN", "MOT_SPIN_MAX"))

    def enter(self, mode):
        super().enter(mode)
        self.setpoint = None

    def move_sticks(self):
        """Guided pays no attention to roll, pitch or throttle."""

    def shows_armed(self):
        return self.armed or self.time_s < self.testing_until_s

    def boost(self):
        return 1 / clip(self.body.cos_tilt, 0.1, 1) if self.parameters["ATC_ANGLE_BOOST"] else 1.0

    def on_heartbeat(self, m):
        if m.get_srcSystem() == self.parameters["SYSID_MYGCS"]:
            self.station_s, self.station_lost = self.time_s, False

    def on_set_position_target_local_ned(self, m):
        if self.mode == "Guided" and not self.landed:
            self.setpoint, self.setpoint_s = m, self.time_s

    def on_set_attitude_target(self, m):
        if self.mode == "Guided":
            self.setpoint, self.setpoint_s = m, self.time_s
            if m.type_mask & 7 not in (0, 7) or m.type_mask & 64:
                self.enter("Guided")

    def command_176(self, m):
        mode = next((name for name, number in self.NUMBERS.items() if number == m.param2), None)
        if mode and mode != self.mode:
            self.enter(mode)
        return ACCEPTED if mode else FAILED

    def command_22(self, m):
        """Its height is above home, and it refuses a repeat."""
        if not (self.mode == "Guided" and self.armed and self.landed and m.param7 > 0):
            return FAILED
        self.goal[2] = -m.param7
        return ACCEPTED

    def command_209(self, m):
        if self.armed:
            return FAILED
        self.spun.append((0, 3, 1, 2)[int(m.param1) - 1])
        self.testing_until_s = self.time_s + m.param4
        return ACCEPTED

    def supervise(self):
        action, late = self.parameters["FS_GCS_ENABLE"], self.time_s - self.parameters["FS_GCS_TIMEOUT"]
        if action and self.armed and self.station_s is not None and self.station_s < late and not self.station_lost:
            self.station_lost = True
            if self.landed:
                self.armed = False
            elif not (self.mode in ("Stabilize", "AltHold", "Loiter") and self.parameters["FS_OPTIONS"] & 16):
                self.enter({5: "Land", 7: "Brake"}.get(action, "RTL")) if self.mode != "Land" else None
        patience_s = 0.6 if self.mode == "Land" else self.parameters["DISARM_DELAY"]
        if self.armed and self.landed and 0 < patience_s < self.time_s - self.landed_s:
            self.armed = False

    def control(self):
        m = self.setpoint
        if self.mode == "Land":
            return self.descending()
        if m and m.get_type() != "SET_ATTITUDE_TARGET":
            if self.time_s - self.setpoint_s > self.parameters["GUID_TIMEOUT"]:
                m.vx = m.vy = m.vz = m.afx = m.afy = m.afz = 0.0
            return self.position_target()
        if not m or self.time_s - self.setpoint_s > self.parameters["GUID_TIMEOUT"]:
            # After the time-out it levels and keeps its height, but does not stop.
            thrust, self.rates = self.steered(FREE, (NAN, NAN, 0.0)) if m else self.steered(self.goal)
            return thrust, self.rates
        for axis, wanted in enumerate((m.body_roll_rate, m.body_pitch_rate, m.body_yaw_rate)):
            most = math.radians(self.parameters[f"ATC_ACCEL_{'RPY'[axis]}_MAX"] / 100) * DT or math.inf
            self.rates[axis] += clip(wanted - self.rates[axis], -most, most)
        if self.parameters["GUID_OPTIONS"] & 8:
            return clip(m.thrust * self.boost(), 0, 1), self.rates
        climb_m_s = (clip(m.thrust, 0, 1) - 0.5) * 2 * (2.5 if m.thrust > 0.5 else 1.5)
        return self.steered(FREE, (NAN, NAN, -climb_m_s))[0], self.rates

    def send_raw_imu(self):
        accel, gyro = [round(1e3 * a / G) for a in self.body.specific_force], [round(1e3 * w) for w in self.body.omega]
        self.mav.raw_imu_send(1000 * self.boot_ms, *(clip(value, -32767, 32767) for value in accel + gyro), 0, 0, 0)
