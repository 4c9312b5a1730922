"""Commands, parameters and missions: over a bad link to a stand-in, and over UDP to MAVSDK's own server."""

from types import SimpleNamespace

import pytest
from mavsdk import ComponentType, Configuration, Mavsdk
from mavsdk.plugins.action_server import ActionServer, AllowableFlightModes, FlightMode
from mavsdk.plugins.mission_raw_server import MissionRawServer
from mavsdk.plugins.param_server import ParamServer
from stand_in_links import SimulatedLink
from stand_ins import ArduPilotStandIn, Px4StandIn
from test_field_stacks import X500, both

from alula.field.autopilot import Mode, RefusedError
from alula.field.connect import connect
from alula.field.items import FENCE, Item
from alula.firmware_bridge.geodesy import Place
from alula.firmware_bridge.links import open_link

SIGNALLING_NAN = -4194305
ITEMS = [
    Item(22, 3, (0, 0, 0, 90), 47.3977507, 8.5456075, 5),
    *(Item(16, 6, (n, 0.5, 0, 0), 47.3977507 + n / 1e4, -122.1234567, 10 + n) for n in range(20)),
    Item(16, 1, (0, 0, 0, 0), 1.2345, -2.5, -3),
]


def bad_link(vehicle, seed=0, loss=0.2):
    link = SimulatedLink(vehicle, loss=loss, delay_s=0.05, seed=seed)
    return connect(link, clock=link.clock), link


def same(items, others):
    flat = [[number for item in each for number in (*item[:2], *item.params, *item[3:])] for each in (items, others)]
    return flat[0] == pytest.approx(flat[1], abs=1e-9)


@both
@pytest.mark.parametrize("seed", range(3))
def test_parameters_over_a_bad_link(stack, seed):
    vehicle = stack(X500)
    vehicle.parameters |= {"SIXTEEN_LETTERS_": SIGNALLING_NAN, "SMALL": 7, "REAL": 0.25}
    autopilot, _ = bad_link(vehicle, seed)
    expected = pytest.approx(vehicle.parameters, rel=1e-7)
    assert autopilot.wait(autopilot.all_parameters()) == expected
    assert autopilot.wait(autopilot.parameters(["ABSENT", *vehicle.parameters])) == expected
    for name, value in [("SMALL", SIGNALLING_NAN), ("SIXTEEN_LETTERS_", 3), ("REAL", 1.5)]:
        autopilot.wait(autopilot.set_parameter(name, value))
        assert vehicle.parameters[name] == value


def test_a_parameter_that_is_not_taken_or_not_there_is_an_error():
    vehicle = Px4StandIn(X500)
    vehicle.on_param_set = lambda m: vehicle.send_parameter(m.param_id)
    autopilot, link = bad_link(vehicle, loss=0)
    for name, value, message in [
        ("SYS_HITL", 1, "keeps SYS_HITL at 0"),
        ("SYS_HITL", 0.5, "cannot hold"),
        ("X", 1, "no parameter"),
    ]:
        with pytest.raises(RefusedError, match=message):
            autopilot.wait(autopilot.set_parameter(name, value))
    link.cut()
    with pytest.raises(RefusedError, match="did not answer"):  # and not "it has none"
        autopilot.wait(autopilot.parameters(["SYS_HITL"]))


@both
@pytest.mark.parametrize("seed", range(3))
def test_missions_over_a_bad_link(stack, seed):
    vehicle = stack(X500)
    autopilot, _ = bad_link(vehicle, seed)
    autopilot.wait(autopilot.upload(ITEMS))
    assert [(m.x, m.y) for m in vehicle.plans[0][-2:]] == [(473996507, -1221234567), (12345, -25000)]
    assert same(autopilot.wait(autopilot.download()), ITEMS)
    assert autopilot.wait(autopilot.download(FENCE)) == []
    autopilot.wait(autopilot.upload([]))
    assert vehicle.plans[0] == []


def test_a_refused_upload_says_why():
    vehicle = ArduPilotStandIn(X500)
    vehicle.on_mission_count = lambda m: vehicle.mav.mission_ack_send(0, 0, 4)
    autopilot, _ = bad_link(vehicle, loss=0)
    with pytest.raises(RefusedError, match="no space"):
        autopilot.wait(autopilot.upload(ITEMS))


def test_a_command_in_progress_is_not_repeated_and_anothers_answer_is_not_ours():
    vehicle = Px4StandIn(X500)
    vehicle.command_310 = lambda m: vehicle.mav.command_ack_send(310, 0, 0, 0, 255, 190) or 5
    autopilot, _ = bad_link(vehicle, loss=0)
    request = autopilot.spin_motor(0, 1)
    assert not autopilot.wait_until(lambda: request.done, 5)
    vehicle.mav.command_ack_send(310, 0)
    autopilot.wait(request)
    assert len(vehicle.commands(310)) == 1


def test_accepted_is_not_done():
    vehicle = Px4StandIn(X500)
    vehicle.command_176 = lambda m: 0
    autopilot, _ = bad_link(vehicle, loss=0)
    with pytest.raises(RefusedError, match="agreed to change to Hold, but has not"):
        autopilot.wait(autopilot.hold())
    assert len(vehicle.commands(176)) == 1


@pytest.fixture(scope="module")
def mavsdk():
    """Its server calls itself a generic autopilot, and speaks as PX4 does."""
    with open_link("udpin://127.0.0.1:0") as link:
        sdk = Mavsdk(Configuration.create_with_component_type(ComponentType.AUTOPILOT))
        component = sdk.server_component()
        actions, parameters, missions = ActionServer(component), ParamServer(component), MissionRawServer(component)
        actions.set_flight_mode_internal(FlightMode.HOLD)  # which it takes from no command
        for number in range(40):
            parameters.provide_param_float(f"REAL_{number}", number / 4)
        parameters.provide_param_int("WHOLE", 7)
        sdk.add_any_connection(link.url.replace("udpin", "udpout"))
        autopilot = connect(link, timeout_s=60)
        yield SimpleNamespace(autopilot=autopilot, actions=actions, parameters=parameters, missions=missions)
        sdk.destroy()


def test_parameters_with_mavsdk(mavsdk):
    autopilot = mavsdk.autopilot
    assert autopilot.wait(autopilot.parameters(["WHOLE", "REAL_3", "ABSENT"])) == {"WHOLE": 7, "REAL_3": 0.75}
    assert autopilot.wait(autopilot.all_parameters()) == {f"REAL_{n}": n / 4 for n in range(40)} | {"WHOLE": 7}
    autopilot.wait(autopilot.set_parameter("WHOLE", SIGNALLING_NAN))
    autopilot.wait(autopilot.set_parameter("REAL_0", 2.5))
    assert mavsdk.parameters.retrieve_param_int("WHOLE") == SIGNALLING_NAN
    assert mavsdk.parameters.retrieve_param_float("REAL_0") == 2.5


def test_missions_with_mavsdk(mavsdk):
    autopilot, plans = mavsdk.autopilot, []
    mavsdk.missions.subscribe_incoming_mission(lambda _result, plan, *_: plans.append(plan))
    autopilot.wait(autopilot.upload(ITEMS))
    assert autopilot.wait_until(lambda: plans, 30)
    stored = plans[0].mission_items
    assert [(item.command, item.z) for item in stored] == [(item.command, item.z) for item in ITEMS]
    assert (stored[1].x, stored[1].y) == (473977507, -1221234567)
    assert same(autopilot.wait(autopilot.download()), ITEMS)


def test_commands_with_mavsdk(mavsdk):
    autopilot = mavsdk.autopilot
    mavsdk.actions.set_armable(True, False)
    autopilot.wait(autopilot.arm())
    assert autopilot.telemetry.armed and autopilot.telemetry.mode is Mode.HOLD


@pytest.mark.slow
def test_a_flights_commands_with_mavsdk(mavsdk):
    """It sends a heartbeat only each second, and each order waits for two."""
    autopilot, actions, now, take_offs = mavsdk.autopilot, mavsdk.actions, mavsdk.autopilot.telemetry, []
    actions.set_allowable_flight_modes(AllowableFlightModes(*[True] * 7))
    actions.set_armable(True, False)
    actions.set_disarmable(True, False)
    actions.subscribe_takeoff(lambda *_: take_offs.append(True))
    if not now.armed:
        autopilot.wait(autopilot.arm())
    now.origin, now.pos_w = Place(47.0, 8.0, 488.0), (0.0, 0.0, 0.0)
    with pytest.raises(RefusedError, match="refused to take off: not supported"):
        autopilot.wait(autopilot.take_off(2.0))
    actions.set_allow_takeoff(True)
    request = autopilot.take_off(2.0)
    assert autopilot.wait_until(lambda: len(take_offs) == 2, 30)
    actions.set_flight_mode_internal(FlightMode.TAKEOFF)
    autopilot.wait(request)
    for order, mode in [(autopilot.guide, Mode.GUIDED), (autopilot.land, Mode.LAND), (autopilot.disarm, Mode.LAND)]:
        autopilot.wait(order())
        assert now.mode is mode
    assert not (now.armed or now.taken_over)
