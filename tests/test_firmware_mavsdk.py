"""MAVSDK, as it comes from its makers, flies the bench firmware through `alula hil --ground-station`."""

import _thread
import math
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from mavsdk import ComponentType, Configuration, Mavsdk
from mavsdk.plugins.action import Action
from mavsdk.plugins.info import Info
from mavsdk.plugins.mission import Mission, MissionItem, MissionPlan
from mavsdk.plugins.offboard import Offboard, PositionNedYaw
from mavsdk.plugins.param import Param
from mavsdk.plugins.telemetry import FlightMode, Telemetry

from alula.firmware_bridge.manifest import read_manifest
from alula.hil.ground_station import host_ground_station

PATIENCE_S = 120
METRES_PER_DEG = 111_200  # of latitude, to 0.1%


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def hosted(module, flight, speed):
    """Runs the bench until `flight(system)` ends, and then stops it as Ctrl-C does."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*probe.getsockname())
    sdk = Mavsdk(Configuration.create_with_component_type(ComponentType.GROUND_STATION))
    sdk.add_any_connection(f"udpin://{address}")

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it

    def station():
        system = sdk.first_autopilot(PATIENCE_S)
        try:
            flight(system)
        finally:
            _thread.interrupt_main()

    with ThreadPoolExecutor(1) as pool:
        flown = pool.submit(station)
        result = host_ground_station(module, f"udp://{address}", speed=speed, engine="fused")
        flown.result()
    sdk.destroy()
    return result


def take_off(action, telemetry):
    until(telemetry.health_all_ok)
    action.set_takeoff_altitude(1.2)
    action.arm()
    action.takeoff()
    until(lambda: telemetry.flight_mode() == FlightMode.HOLD and telemetry.in_air())
    until(lambda: abs(telemetry.position().relative_altitude_m - 1.2) < 0.1)


def test_mavsdk_connects_arms_takes_off_flies_a_mission_and_lands(demo):
    def flight(system):
        action, telemetry, mission, param = Action(system), Telemetry(system), Mission(system), Param(system)
        info = Info(system)
        take_off(action, telemetry)
        assert info.get_version().flight_sw_git_hash[:9] == read_manifest(demo.module).code_hash[:9]
        param.set_param_float("NAV_SPEED", 2.0)
        assert {p.name: p.value for p in param.get_all_params().float_params}["NAV_SPEED"] == 2.0

        home = telemetry.home()
        items = [
            MissionItem(
                home.latitude_deg + north_m / METRES_PER_DEG,
                home.longitude_deg + east_m / METRES_PER_DEG / math.cos(math.radians(home.latitude_deg)),
                up_m,
                is_fly_through=False,
                acceptance_radius_m=0.1,
                yaw_deg=45.0,
            )
            for north_m, east_m, up_m in [(3, 0, 2), (3, 2, 1)]
        ]
        items[0].speed_m_s = 2.5
        mission.upload_mission(MissionPlan(items))
        assert [item.relative_altitude_m for item in mission.download_mission().mission_items] == [2, 1]
        mission.start_mission()
        until(mission.is_mission_finished)
        until(lambda: abs(telemetry.heading().heading_deg - 45) < 5)
        action.land()
        until(lambda: not telemetry.armed() and not telemetry.in_air())

    changes = hosted(demo.module, flight, speed=4).changes
    assert [(change.phase, change.reason) for change in changes] == [
        ("READY", "ARM"),
        ("POLICY", "TAKE_OFF"),
        ("LAND", "LAND_NOW"),
        ("DISARMED", "LANDED"),
    ]
    ground_m = changes[0].pos_w[2]
    assert changes[-2].pos_w == pytest.approx((3, -2, ground_m + 1), abs=0.2)  # east is -y
    assert changes[-1].pos_w == pytest.approx((3, -2, ground_m), abs=0.3)


@pytest.mark.slow  # MAVSDK streams setpoints by the wall clock, so the bench may not outrun it
def test_mavsdk_flies_offboard_goes_to_a_place_and_returns(demo):
    def flight(system):
        action, telemetry, offboard = Action(system), Telemetry(system), Offboard(system)
        take_off(action, telemetry)
        offboard.set_position_ned(PositionNedYaw(1, 2, -2, 0))
        offboard.start()
        until(lambda: abs(telemetry.position_velocity_ned().position.east_m - 2) < 0.1)
        offboard.stop()
        here = telemetry.position()
        action.goto_location(here.latitude_deg + 2 / METRES_PER_DEG, here.longitude_deg, here.absolute_altitude_m, 0)
        until(lambda: telemetry.position_velocity_ned().position.north_m > 2.8)
        action.return_to_launch()
        until(lambda: not telemetry.armed())

    changes = hosted(demo.module, flight, speed=1).changes
    assert [change.phase for change in changes] == ["READY", "POLICY", "LAND", "DISARMED"]
    assert changes[-1].pos_w == pytest.approx(changes[0].pos_w, abs=0.3)
