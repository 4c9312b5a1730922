"""Mission files, the routes that they give, and fences."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from conftest import alula, alula_json
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from pymavlink import mavextra, mavwp
from stand_in_links import SimulatedLink, served
from stand_ins import SITE, ArduPilotStandIn, Px4StandIn
from test_field_stacks import X500

from alula import AlulaError
from alula.field.connect import connect
from alula.field.fence import MARGIN_M, Fence, Zone
from alula.field.mission import read_mission
from alula.field.mission_summary import summary
from alula.field.mission_upload import upload_mission
from alula.firmware_bridge.geodesy import Place, place_at

REAL = Path(__file__).parents[2] / "shared/data/missions"
real = pytest.mark.skipif(not REAL.is_dir(), reason="the real mission files are not in ../shared/data")
ORIGIN, GROUND = Place(*SITE), (0.0, 0.0, 0.0)


def at(north_m, east_m):
    return mavextra.gps_offset(*SITE[:2], east_m, north_m)


def row(command, *params, frame=3, place=(0, 0), alt=0):
    return frame, command, *params, *[0] * (4 - len(params)), *place, alt


def waypoints(folder, *rows):
    rows = row(16, frame=0, place=SITE[:2], alt=SITE[2]), *rows
    lines = ["\t".join(map(str, (index, 0, *each, 1))) for index, each in enumerate(rows)]
    (folder / "m.waypoints").write_text("\n".join(["QGC WPL 110", *lines, ""]))
    return folder / "m.waypoints"


def plan(folder, *rows, polygons=(), circles=()):
    items = [
        {"type": "SimpleItem", "doJumpId": 10 * number, "frame": frame, "command": command, "params": params}
        for number, (frame, command, *params) in enumerate(rows, 1)
    ]
    fence = {
        "polygons": [{"inclusion": inclusion, "polygon": [at(*c) for c in corners]} for inclusion, corners in polygons],
        "circles": [{"inclusion": i, "circle": {"center": at(*centre), "radius": r}} for i, centre, r in circles],
    }
    mission = {"firmwareType": 12, "items": items, "plannedHomePosition": SITE}
    (folder / "m.plan").write_text(json.dumps({"fileType": "Plan", "mission": mission, "geoFence": fence}))
    return folder / "m.plan"


def test_frames_and_altitudes(tmp_path):
    path = waypoints(
        tmp_path,
        row(22, alt=3, place=at(50, 50)),
        row(178, 1, 2.5),
        row(16, 4, 0.7, place=at(10, 20), alt=5),
        row(16, frame=0, place=at(-10, 0), alt=SITE[2] + 9),
        row(16, place=at(0, -5)),
        row(115, 90),
        row(16, frame=1, place=(1, 2), alt=-6),
        row(16, frame=4, place=(1, 2), alt=7),
        row(19, 2, alt=8),
        row(20),
        row(16, place=at(0, 0), alt=5),
    )
    route = read_mission(path).route(ORIGIN, (2.0, 3.0, 1.0))
    expected = [
        (2, 3, 4),
        (10, -20, 6),
        (-10, 0, 9),
        (0, 5, 9),
        (0, 5, 9),
        (1, -2, 6),
        (2, -1, 7),
        (2, -1, 9),
        (2, 3, 9),
    ]
    assert np.array([leg.pos_w for leg in route.legs]) == pytest.approx(np.array(expected), abs=0.05)
    assert (route.takeoff_m, route.lands) == (3, True)
    assert [(leg.speed_m_s, leg.hold_s, leg.radius_m) for leg in route.legs[:2]] == [(None, 0, None), (2.5, 4, 0.7)]
    assert math.isnan(route.legs[3].heading_rad) and route.legs[5].heading_rad == pytest.approx(-math.pi / 2)
    assert route.skipped == ("Item 11 (NAV_WAYPOINT): the mission never gets to it.",)


def test_a_plan_jumps_by_id_and_px4_has_headings(tmp_path):
    here = {"place": at(5, 0), "alt": 2}
    rows = row(16, 0, 0, 0, None, **here), row(16, 0, 0, 0, 180, **here), row(177, 20, 2, frame=2), row(21, **here)
    route = read_mission(plan(tmp_path, *rows)).route(ORIGIN, GROUND)
    assert [leg.item for leg in route.legs] == [10, 20, 20, 20, 40]
    assert math.isnan(route.legs[0].heading_rad) and abs(route.legs[1].heading_rad) == pytest.approx(math.pi)


def test_every_item_that_cannot_be_flown_is_named(tmp_path):
    bad = {
        "NAV_LOITER_UNLIM": row(17),
        "terrain": row(16, frame=10, place=at(1, 1), alt=5),
        "for ever": row(177, 1, -1),
        "no item 99": row(177, 99, 1),
        "DO_SET_SERVO": row(183, 9, 2000),
        "command 12345": row(12345),
        "above home": row(16, place=at(1, 1), alt=-2),
        "km from the vehicle": row(16, place=(-35.36, 149.16), alt=5),
    }
    with pytest.raises(AlulaError) as raised:
        read_mission(waypoints(tmp_path, row(22, alt=3), *bad.values())).route(ORIGIN, GROUND)
    parts = str(raised.value).split("Item ")[1:]
    assert [int(part.split()[0]) for part in parts] == list(range(2, 10))
    assert all(words in part for words, part in zip(bad, parts, strict=True))


def test_a_huge_repeat_is_refused_at_once(tmp_path):
    with pytest.raises(AlulaError, match="over the limit"):
        read_mission(waypoints(tmp_path, row(22, alt=3), row(177, 2, 1e9))).route(ORIGIN, GROUND)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "My field\n\n" + text.lower().replace("\t", " ") + "\n# the end\n",
        lambda text: text.replace("\t", ","),
        lambda text: text.replace("\t", ";").replace(".", ","),
    ],
)
def test_a_file_as_people_save_it(tmp_path, saved):
    path = waypoints(tmp_path, row(22, alt=3.5), row(16, place=at(10, 20), alt=5))
    clean = summary(read_mission(path))
    path.write_bytes(saved(path.read_text()).encode())
    assert summary(read_mission(path)) == clean


@given(st.booleans(), st.data())
def test_damage_gives_a_route_or_one_clear_error(tmp_path_factory, as_plan, data):
    rows = (
        row(22, alt=3),
        row(16, place=at(9, 9), alt=5),
        row(115, 10, 0, 0, 1),
        row(178, 1, 2),
        row(177, 2, 1),
        row(21),
    )
    folder = tmp_path_factory.mktemp("damaged")
    path = plan(folder, *rows, circles=[(True, (0, 0), 50)]) if as_plan else waypoints(folder, *rows)
    separator = " " if as_plan else "\t"
    for _ in range(8):
        words = path.read_text().split(separator)
        value = data.draw(st.sampled_from(["NaN", "Infinity", "-1", "1e300", "null", "[]", "{}", '"x"', "0.5", "true"]))
        words[data.draw(st.integers(0, len(words) - 1))] = value + "," * as_plan
        (folder / "damaged").write_text(separator.join(words))
        try:
            json.dumps(summary(read_mission(folder / "damaged"))[1], allow_nan=False)
        except AlulaError as error:
            assert "damaged" in str(error)


@real
@pytest.mark.parametrize("name", ["avc2013", "copter_mission", "spline"])
def test_real_waypoint_files_agree_with_pymavlink(name):
    path, loader = REAL / f"ardupilot_{name}.waypoints", mavwp.MAVWPLoader()
    loader.load(str(path))
    values = summary(read_mission(path))[1]
    assert values["flyable"] and values["lands"]
    placed = [(found, item) for found in values["waypoints"] if (item := loader.wp(found["item"])).x and item.z]
    assert len(placed) > 4
    for found, item in placed:
        assert (found["lat_deg"], found["lon_deg"], found["alt_m"]) == pytest.approx((item.x, item.y, item.z), abs=1e-9)
    if name == "spline":
        assert [found["item"] for found in values["waypoints"]] == [1, 2, *[3, 4, 5, 6] * 3, *range(8, 14)]


@real
def test_real_plans():
    def shown(name):
        return summary(read_mission(REAL / f"qgroundcontrol_sample{name}.plan"))[1]

    sample = shown("")
    assert [found["command"] for found in sample["waypoints"]] == [22, 16, 16, 16, 20]
    assert len(sample["skipped"]) == 1 and "IMAGE_START_CAPTURE" in sample["skipped"][0]
    assert len(shown("_with_survey")["waypoints"]) == 8
    assert "StructureScan" in shown("_with_structured_scan")["unflyable"][0]
    assert not shown("_with_digicam_control")["flyable"]
    for name, message in [("_with_survey_missing_items", "has no Items"), ("_without_mission", "'mission' is missing")]:
        with pytest.raises(AlulaError, match=message):
            shown(name)


points = st.tuples(st.integers(-30, 30), st.integers(-30, 30))


@given(st.booleans(), points, points)
def test_a_fence_agrees_with_matplotlib(inclusion, start, end):
    corners = [(-20, -20), (20, -20), (20, -4), (-5, 0), (20, 9), (14, 20), (-20, 20)]
    zone = Zone(inclusion, tuple(place_at(ORIGIN, (*corner, 0))[:2] for corner in corners))
    path, ring = np.linspace(start, end, 400), np.exp(2j * np.pi * np.arange(24) / 24)

    def clear(margin_m):
        around = (path @ [1, 1j])[:, None] + margin_m * ring
        return (Outline(corners).contains_points(around.view(float).reshape(-1, 2)) == inclusion).all()

    breach = Fence((zone,)).breach(ORIGIN, [(*start, 0), (*end, 0)])
    assert not clear(1.2 * MARGIN_M) if breach else clear(0.9 * MARGIN_M)


def test_circles_and_ceilings():
    path = [(5, 0, 1), (5, 0, 9), (25, 0, 9), (25, 20, 9)]
    centre = (place_at(ORIGIN, (15, 2, 0))[:2],)
    assert Fence(radius_m=30, ceiling_m=9).breach(ORIGIN, path) is None
    assert Fence(radius_m=28).breach(ORIGIN, path) == (2, "goes further than 28 m from home")
    assert Fence(ceiling_m=8).breach(ORIGIN, path)[0] == 0
    assert Fence((Zone(False, centre, 2.5),)).breach(ORIGIN, path) == (1, "enters zone 1")
    assert Fence((Zone(False, centre, 1.0), Zone(True, centre, 15))).breach(ORIGIN, path) == (2, "leaves zone 2")


def test_an_upload_is_numbered_for_its_stack(tmp_path):
    rows = row(22, 0, 0, 0, None, place=at(0, 0), alt=3), row(16, place=at(5, 5), alt=3), row(177, 20, 1, frame=2)
    file = read_mission(plan(tmp_path, *rows, polygons=[(True, [(-9, -9), (-9, 9), (30, 9)])])).file
    for vehicle, commands, target in [
        (Px4StandIn(X500), [22, 16, 177], 1),
        (ArduPilotStandIn(X500), [16, 22, 16, 177], 2),
    ]:
        link = SimulatedLink(vehicle)
        upload_mission(connect(link, clock=link.clock), file)
        assert [m.command for m in vehicle.plans[0]] == commands and vehicle.plans[0][-1].param1 == target
        assert [(m.command, m.param1) for m in vehicle.plans[1]] == [(5001, 3)] * 3
    link = SimulatedLink(Px4StandIn(X500))
    with pytest.raises(AlulaError, match="only ArduPilot reads so"):
        upload_mission(connect(link, clock=link.clock), read_mission(waypoints(tmp_path, row(16, place=at(5, 5)))).file)


def test_the_commands(tmp_path):
    path, vehicle = plan(tmp_path, row(16, frame=0, place=(47.3978, 8.5457), alt=500)), Px4StandIn(X500)
    (found,) = alula_json("mission", "show", path)["waypoints"]
    assert found | {"lat_deg": 47.3978, "lon_deg": 8.5457, "alt_m": 500, "frame": 0, "command": 16} == found
    assert "Cannot read" in alula("mission", "show", tmp_path / "none", code=2).stderr
    with served(vehicle) as server:
        assert alula_json("mission", "upload", path, "--link", server.url) == {"items": 1, "zones": 0}
    assert vehicle.plans[0][0].x == 473978000
