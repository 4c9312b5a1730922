"""One made-up flight, written as each stack would log it. The conversions here are SciPy's, not the readers'."""

import io
import struct
import zlib
from types import SimpleNamespace

import numpy as np
from pymavlink.dialects.v10 import ardupilotmega as mavlink1
from pymavlink.dialects.v20 import ardupilotmega as mavlink2
from scipy.spatial.transform import Rotation

G = 9.80665
HALF_TURN = Rotation.from_euler("x", np.pi)  # between z-up and z-down axes


def made_up_flight(rows=300, rotors=4):
    time_s = np.arange(rows) / 100

    def waves(count, first_hz):
        return np.sin(2 * np.pi * first_hz * (1 + np.arange(count) / 3) * time_s[:, None] + np.arange(count))

    attitude = Rotation.from_rotvec(0.4 * waves(3, 0.3))
    vel_w = 2 * waves(3, 0.2)
    turns = (attitude[:-1].inv() * attitude[1:]).as_rotvec() * 100
    commands = 0.5 + 0.2 * waves(1, 0.5) + 0.05 * waves(rotors, 1)
    return SimpleNamespace(
        time_s=time_s,
        attitude=attitude,
        quat_wxyz=np.roll(attitude.as_quat(), 1, axis=1),
        gyro_b=np.vstack([turns, turns[-1]]),
        vel_w=vel_w,
        pos_w=np.cumsum(vel_w, axis=0) / 100,
        accel_b=attitude.inv().apply(np.gradient(vel_w, time_s, axis=0) + np.array([0, 0, 9.81])),
        commands=commands,
        rotor_speeds=1000 * commands,
        voltage_v=4 - 0.1 * time_s[:, None],
    )


def z_down(flight):
    attitude = HALF_TURN * flight.attitude * HALF_TURN.inv()
    vectors = {name: HALF_TURN.apply(getattr(flight, name)) for name in ("gyro_b", "accel_b", "pos_w", "vel_w")}
    return SimpleNamespace(
        **vectors,
        quat_wxyz=np.roll(attitude.as_quat(), 1, axis=1),
        euler=attitude.as_euler("xyz"),
        time_us=(1e6 * (flight.time_s + 20)).round().astype(int),
        rpm=flight.rotor_speeds * 30 / np.pi,
    )


def crazyflie_variables(flight):
    euler_deg = flight.attitude.as_euler("xyz", degrees=True) * [1, -1, 1]
    groups = [
        ("gyro.{}", "xyz", np.degrees(flight.gyro_b)),
        ("acc.{}", "xyz", flight.accel_b / G),
        ("stabilizer.{}", ("roll", "pitch", "yaw"), euler_deg),
        ("stateEstimate.{}", "xyz", flight.pos_w),
        ("stateEstimateZ.v{}", "xyz", 1000 * flight.vel_w),
        ("motor.m{}", "1234", 65535 * flight.commands),
        ("rpm.m{}", "1234", flight.rotor_speeds * 30 / np.pi),
        ("pm.vbat{}", [""], flight.voltage_v),
    ]
    return {name.format(part): values[:, i] for name, parts, values in groups for i, part in enumerate(parts)}


def sd_deck(flight, version=2):
    """The IMU is one kind of event, and the rest another."""
    variables = crazyflie_variables(flight)
    events = {0xFFFF: list(variables)[:6], 3: list(variables)[6:]}

    def code(name):
        return {"motor": "I", "rpm": "H", "stateEstimateZ": "h"}.get(name.split(".")[0], "f")

    data = b"\xbc" + struct.pack("<HH", version, len(events))
    for number, names in events.items():
        data += struct.pack("<H", number) + b"event\0" + struct.pack("<H", len(names))
        data += "".join(f"{name}({code(name)})\0" for name in names).encode()
    clock, ticks_per_s = ("I", 1e3) if version == 1 else ("Q", 1e6)
    for row, time_s in enumerate(flight.time_s):
        for number, names in events.items():
            values = [variables[name][row] if code(name) == "f" else round(variables[name][row]) for name in names]
            layout = f"<H{clock}" + "".join(map(code, names))
            data += struct.pack(layout, number, round((time_s + 5) * ticks_per_s), *values)
    return data + struct.pack("<I", zlib.crc32(data))


def ulog(flight, old=False, mav_type=2, more=()):
    """An old log has pulses and no geometry; a new one has thrust setpoints, and ESCs wired in reverse."""
    down, rotors = z_down(flight), flight.commands.shape[1]
    topics = {
        "sensor_combined": ("float[3] gyro_rad;float[3] accelerometer_m_s2", [down.gyro_b, down.accel_b]),
        "vehicle_attitude": ("float[4] q", [down.quat_wxyz]),
        "vehicle_local_position": ("float x;float y;float z;float vx;float vy;float vz", [down.pos_w, down.vel_w]),
        "battery_status": ("float voltage_v", [flight.voltage_v]),
    }
    parameters, data = {"MAV_TYPE": mav_type}, b"ULog\x01\x12\x35\x01" + bytes(8)

    def message(kind, body):
        return struct.pack("<Hc", len(body), kind) + body

    data += message(b"F", b"esc_report:float esc_rpm;float actuator_function;")
    if old:
        parameters |= {"SYS_AUTOSTART": 4001, "PWM_MIN": 1075, "PWM_MAX": 1950}
        topics["actuator_outputs"] = (f"float[{rotors + 1}] output", [1075 + 875 * flight.commands, flight.voltage_v])
        functions, rpm = np.zeros(rotors), down.rpm
    else:
        parameters |= {"CA_ROTOR_COUNT": rotors, "THR_MDL_FAC": 0.7}
        thrusts = 0.7 * flight.commands**2 + 0.3 * flight.commands
        topics["actuator_motors"] = (f"float[{rotors + 1}] control", [thrusts, np.nan * flight.voltage_v])
        functions, rpm = 100 + np.arange(rotors, 0, -1), down.rpm[:, ::-1]
    reports = np.stack([rpm, np.broadcast_to(functions, rpm.shape)], axis=2).reshape(len(rpm), -1)
    topics["esc_status"] = (f"esc_report[{rotors}] esc", [reports])
    topics.update(more)
    for name, (fields, _) in topics.items():
        data += message(b"F", f"{name}:uint64_t timestamp;{fields};".encode())
    for name, value in parameters.items():
        key, packed = (f"int32_t {name}", "<i") if isinstance(value, int) else (f"float {name}", "<f")
        data += message(b"P", bytes([len(key)]) + key.encode() + struct.pack(packed, value))
    data += b"".join(message(b"A", struct.pack("<BH", 0, number) + name.encode()) for number, name in enumerate(topics))
    tables = [np.hstack(columns).astype("<f4") for _, columns in topics.values()]
    return data + b"".join(
        message(b"D", struct.pack("<HQ", number, time_us) + table[row].tobytes())
        for row, time_us in enumerate(down.time_us)
        for number, table in enumerate(tables)
    )


def dataflash(flight, old=False):
    """A new log has a second IMU, and its motors on the pins in reverse; an old one has a gimbal after its motors."""
    down, rotors, rows = z_down(flight), flight.commands.shape[1], len(flight.time_s)
    clock = ("TimeMS", "I", down.time_us // 1000) if old else ("TimeUS", "Q", down.time_us)
    imu, angles = np.hstack([down.gyro_b, down.accel_b]), np.degrees(down.euler)
    angles[:, 2] %= 360
    motion, pulses = np.hstack([down.vel_w, down.pos_w]), 1100 + 800 * flight.commands

    def numbered(number, values):
        return np.column_stack([np.full(rows, number), values])

    if old:
        parameters = {"FRAME": 1, "RC3_MIN": 1100, "RC3_MAX": 1900}
        gimbal = np.tile(1500 + 100 * np.cos(40 * flight.time_s)[:, None], 2)
        pins = ",".join(f"Ch{pin + 1}" for pin in range(rotors + 2))
        kinds = {
            "IMU": ("GyrX,GyrY,GyrZ,AccX,AccY,AccZ", "ffffff", [imu]),
            "EKF1": ("VN,VE,VD,PN,PE,PD", "ffffff", [motion]),
            "RCOU": (pins, "h" * (rotors + 2), [np.hstack([pulses, gimbal])]),
            "CURR": ("Volt", "h", [100 * flight.voltage_v]),
        }
    else:
        parameters = {"MOT_PWM_MIN": 1100, "MOT_PWM_MAX": 1900, "RC3_MIN": 982, "RC3_MAX": 2006}
        parameters |= {f"SERVO{rotors - motor}_FUNCTION": 33 + motor for motor in range(rotors)}
        kinds = {
            "IMU": ("I,GyrX,GyrY,GyrZ,AccX,AccY,AccZ", "Bffffff", [numbered(1, 0 * imu), numbered(0, imu)]),
            "XKF1": ("C,VN,VE,VD,PN,PE,PD", "Bffffff", [numbered(0, motion)]),
            "RCOU": (",".join(f"C{pin + 1}" for pin in range(rotors)), "H" * rotors, [pulses[:, ::-1]]),
            "BAT": ("Inst,Volt", "Bf", [numbered(0, flight.voltage_v)]),
            "ESC": ("Instance,RPM", "Be", [numbered(pin, 100 * down.rpm[:, -1 - pin]) for pin in range(rotors)]),
        }
    kinds["ATT"] = ("Roll,Pitch,Yaw", "ccC", [100 * angles])

    def packed(codes):
        return "<" + codes.translate(str.maketrans({"c": "h", "C": "H", "e": "i", "N": "16s"}))

    def described(number, name, codes, fields):
        size = 3 + struct.calcsize(packed(codes))
        return b"\xa3\x95\x80" + struct.pack("<BB4s16s64s", number, size, *map(str.encode, (name, codes, fields)))

    parts = [described(100, "PARM", "Nf", "Name,Value")]
    for number, (name, (fields, codes, _)) in enumerate(kinds.items()):
        parts.append(described(number, name, clock[1] + codes, f"{clock[0]},{fields}"))
    parts += [b"\xa3\x95\x64" + struct.pack("<16sf", name.encode(), value) for name, value in parameters.items()]
    for row in range(rows):
        for number, (_, codes, tables) in enumerate(kinds.values()):
            for table in tables:
                values = [value if code == "f" else round(value) for code, value in zip(codes, table[row], strict=True)]
                parts.append(
                    bytes([0xA3, 0x95, number]) + struct.pack(packed(clock[1] + codes), clock[2][row], *values)
                )
    return b"".join(parts)


def tlog(flight, px4=False, start_s=0, dialect=mavlink2):
    """PX4 signs its frames here. A ground station's heartbeat comes first."""
    down = z_down(flight)
    station, link = dialect.MAVLink(None, 255, 190), dialect.MAVLink(None, 1, 1)
    if px4:
        link.signing.secret_key, link.signing.sign_outgoing = bytes(32), True
    messages = [link.heartbeat_encode(2, 12 if px4 else 3, 0, 0, 0)]
    for name, value in {"PWM_MIN" if px4 else "MOT_PWM_MIN": 1100, "PWM_MAX" if px4 else "MOT_PWM_MAX": 1900}.items():
        sent = struct.unpack("<f", struct.pack("<i", value))[0] if px4 else value
        messages.append(link.param_value_encode(name.encode(), sent, 6, 2, 0))
    for row, time_us in enumerate((down.time_us + start_s * 10**6).tolist()):
        gyro, accel, time_ms = down.gyro_b[row], down.accel_b[row], time_us // 1000
        pulses = (1100 + 800 * flight.commands[row]).round().astype(int)
        milli = np.round([*(1000 * accel / G), *(1000 * gyro), 0, 0, 0]).astype(int)
        messages += [
            link.attitude_encode(time_ms, *down.euler[row], *gyro),
            link.highres_imu_encode(time_us, *accel, *gyro, *[0] * 8) if px4 else link.raw_imu_encode(time_us, *milli),
            link.local_position_ned_encode(time_ms, *down.pos_w[row], *down.vel_w[row]),
            link.servo_output_raw_encode(time_us % 2**32, 0, *pulses, 0, 0, 0, 0),
            link.sys_status_encode(0, 0, 0, 0, round(1000 * flight.voltage_v[row, 0]), *[0] * 8),
        ]
        if not px4 and dialect is mavlink2:
            rpm = down.rpm[row].round().astype(int).tolist()
            messages.append(link.esc_telemetry_1_to_4_encode(*[[0] * 4] * 4, rpm, [0] * 4))
    frames = [station.heartbeat_encode(6, 8, 0, 0, 0).pack(station), *(message.pack(link) for message in messages)]
    return b"".join(struct.pack(">Q", 17 * 10**14 + 777 * index) + frame for index, frame in enumerate(frames))


def old_tlog(flight):
    return tlog(flight, dialect=mavlink1)


def bench_log(flight):
    state = np.hstack([flight.pos_w, flight.vel_w, flight.quat_wxyz, flight.gyro_b])
    file = io.BytesIO()
    np.savez_compressed(file, time_s=flight.time_s, truth=state, estimate=state, motors=flight.commands)
    return file.getvalue()


def table(columns):
    rows = [
        ",".join("" if np.isnan(value) else f"{value:.9g}" for value in row)
        for row in zip(*columns.values(), strict=True)
    ]
    return "\n".join([",".join(columns), *rows, ""])


def crazyflie_table(flight):
    return table({"Timestamp": 1000 * flight.time_s} | crazyflie_variables(flight)).encode()
