"""`alula fly`'s own job, against the stand-ins."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from conftest import alula
from stand_in_links import SimulatedLink, _Terminal
from stand_ins import ArduPilotStandIn, Px4StandIn

from alula import load_module
from alula.field.connect import connect
from alula.field.job import Job, Options
from alula.field.px4_setup import px4_set_up
from alula.firmware_bridge.links import open_link
from alula.firmware_bridge.manifest import read_manifest

WAYS = ("px4 onboard", "px4 offboard", "ardupilot offboard")
WAYPOINTS_NED = ((0.0, 0.0, -1.0), (1.0, 0.5, -1.5))


def with_report(source, directory):
    """A copy of a module, with a made-up report: these tests are of the flight."""
    shutil.copytree(source, directory, ignore=shutil.ignore_patterns("evidence"))
    scenarios = {name: {"passed": True} for name in ("tour", "offboard")}
    (directory / "evidence/made-up").mkdir(parents=True)
    report = {"module_hash": read_manifest(directory).hash, "passed": True, "scenarios": scenarios}
    (directory / "evidence/made-up/result.json").write_text(json.dumps(report))
    return directory


@pytest.fixture
def proven(request, demo, tmp_path):
    """Slow tests fly an X500 that was trained for it, with each stack's own limits on the rates."""
    slow = request.node.get_closest_marker("slow")
    return with_report(request.getfixturevalue("offboard_x500") if slow else demo.module, tmp_path / "module")


@pytest.fixture(scope="session")
def offboard_x500(tmp_path_factory):
    """Trained with the preset. ALULA_TEST_OFFBOARD names a ready module."""
    if "ALULA_TEST_OFFBOARD" in os.environ:
        return Path(os.environ["ALULA_TEST_OFFBOARD"])
    out = tmp_path_factory.mktemp("offboard")
    alula("train", "vehicle=x500", "preset=offboard", "engine=fused", "checkpoints=2", "--out", out / "run")
    alula("compile", out / "run", "--out", out / "module")
    return out / "module"


def mission_file(directory, waypoints_ned=WAYPOINTS_NED, command=16):
    rows = [(0, 16, 0, 0, 0), *((1, command, *point) for point in waypoints_ned)]
    lines = (f"{n}\t0\t{frame}\t{kind}\t0\t0\t0\t0\t{x}\t{y}\t{z}\t1" for n, (frame, kind, x, y, z) in enumerate(rows))
    (path := directory / "mission.waypoints").write_text("\n".join(["QGC WPL 110", *lines, ""]))
    return path


def stand_in(way, directory, shadow=False):
    module = load_module(directory)
    vehicle, small = module.vehicle, module.vehicle.mass_kg < 0.1
    if small and way.endswith("offboard"):  # the stand-in's rate loop has no derivative term to hurry slow motors
        quick = vehicle.propulsion.model_copy(update={"lag_up_s": 0.024, "lag_down_s": 0.024})
        vehicle = vehicle.model_copy(update={"propulsion": quick})
    if way.startswith("px4"):
        made = Px4StandIn(vehicle, module if way.endswith("onboard") else None, shadow).set_up()
        made.parameters["THR_MDL_FAC"] = px4_set_up(vehicle)["THR_MDL_FAC"]
        return made
    made = ArduPilotStandIn(vehicle).set_up()
    if small:  # as ArduPilot's tuning guide has it for small propellers; a default module needs that
        made.parameters |= {"ATC_ACCEL_R_MAX": 0.0, "ATC_ACCEL_P_MAX": 0.0, "MOT_THST_EXPO": 0.8}
        made.parameters |= {"MOT_SPIN_MIN": vehicle.propulsion.idle_throttle}
    return made


class Trial:
    """`at(stage, action)` has the action done once, a moment into that stage."""

    def __init__(self, way, directory, link=SimulatedLink, **options):
        options = {"step": "mission", "yes": True, "mode": way.split()[1]} | options
        if options["step"] == "mission" and "trajectory" not in options:
            options.setdefault("mission", mission_file(directory.parent))
        self.job, self.log = Job(directory, Options(**options)), directory.parent / f"{id(self)}.tlog"
        self.vehicle = stand_in(way, directory, self.job.step == "shadow")
        self.link, self.flight, self.acted_s, self.path_ned = link(self.vehicle), None, None, []
        self.link.each_step, self._due, self._began_s = self._watch, None, None
        make = self.job.flight

        def keep(*arguments):
            self.flight = make(*arguments)
            return self.flight

        self.job.flight = keep

    def at(self, stage, action, after_s=0.0):
        self._due = stage, action, after_s
        return self

    def _watch(self):
        self.path_ned.append(tuple(self.vehicle.body.pos))
        if self._due and self.flight and self.flight.stage == self._due[0]:
            self._began_s = self._began_s or self.vehicle.time_s
            if self.vehicle.time_s - self._began_s >= self._due[2]:
                action, self._due, self.acted_s = self._due[1], None, self.vehicle.time_s
                action(self)

    def fly(self):
        self.log.unlink(missing_ok=True)
        with connect(self.link, clock=self.link.clock, log=self.log) as autopilot:
            self.autopilot = autopilot
            flown = self.job.fly(autopilot, self.log)
        assert flown.preflight.passed, flown.preflight.text()
        return flown.outcome

    def heard(self, kind, since_s=0.0):
        return [m for time_s, m in self.vehicle.heard if time_s > since_s and m.get_type() == kind]

    def mode_orders(self, since_s):
        return [m for m in self.heard("COMMAND_LONG", since_s) if m.command in (22, 176, 400)]


def assert_safe(vehicle, settle_s=8.0):
    """Left to itself, it is standing, or still in the air in the autopilot's own hold."""
    vehicle.run(settle_s)
    body = vehicle.body
    assert not body.crashed
    assert body.on_ground or (vehicle.armed and vehicle.mode in ("Hold", "Brake") and body.speed_m_s < 0.2), (
        vehicle.modes
    )


class _Carried(SimulatedLink):
    """Simulated time, with every byte passing through a real port in both directions."""

    def __init__(self, vehicle, ours, theirs):
        super().__init__(vehicle)
        self._ours, self._theirs = ours, theirs

    @staticmethod
    def _carry(data, source, sink):
        source.write(data)
        arrived = b""
        while len(arrived) < len(data):
            part = sink.read(10.0)
            assert part
            arrived += part
        return arrived

    def write(self, data):
        super().write(self._carry(data, self._ours, self._theirs))

    def arrived(self):
        data = super().arrived()
        return b"".join(self._carry(data[at : at + 1024], self._theirs, self._ours) for at in range(0, len(data), 1024))


@contextmanager
def carried(kind):
    port = _Terminal() if kind == "pty" else open_link("udpin://127.0.0.1:0")
    try:
        with open_link(port.url.replace("in://", "://")) as ours:
            yield lambda vehicle: _Carried(vehicle, ours, port)
    finally:
        port.close()
