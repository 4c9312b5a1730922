import numpy as np
import pytest
import yaml
from helpers import changed_vehicle
from hypothesis import given
from hypothesis import strategies as st

from alula.errors import AlulaError
from alula.vehicle import Vehicle, builtin_names, load_vehicle, vehicle_yaml

TEXT = vehicle_yaml(load_vehicle("crazyflie"))


@pytest.mark.parametrize("name", builtin_names())
def test_built_in_vehicles_are_sourced_plausible_and_survive_a_round_trip(name, tmp_path):
    vehicle = load_vehicle(name)
    assert vehicle.name == name and vehicle.sources and vehicle.position_source == "mocap"
    for key in vehicle.estimates:
        head, *rest = key.split(".")
        assert head in Vehicle.model_fields and all(hasattr(getattr(vehicle, head), field) for field in rest)
    gyration_m = np.sqrt(vehicle.inertia_kg_m2[2] / vehicle.mass_kg)
    assert 0.3 < gyration_m / np.hypot(*vehicle.rotors[0].pos_b[:2]) < 0.8
    (tmp_path / "copy.yaml").write_text(vehicle_yaml(vehicle))
    assert load_vehicle(tmp_path / "copy.yaml") == vehicle


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        ("# my drone\n\n---\n" + TEXT + "\n\n").encode(),
        TEXT.replace("spin: ccw", "spin: CCW").replace("mocap", "Mocap").encode(),
        TEXT.replace("2.0e-08", "2e-8").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "title", "case", "exponent"],
)
def test_files_as_people_save_them(saved, tmp_path):
    assert saved != TEXT.encode()
    (tmp_path / "mine.yaml").write_bytes(saved)
    assert load_vehicle(tmp_path / "mine.yaml") == load_vehicle("crazyflie")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("mass_kg: 0.027", "mass_kg: 27"), "cannot hover.*mass_kg"),
        (TEXT.replace("mass_kg: 0.027", "mass_kg: 0.002"), "below idle"),
        (TEXT.replace("mass_kg: 0.027", "mass_kg: .nan"), "mass_kg"),
        (TEXT.replace("mass_kg: 0.027", "mass_kg: 0,027"), "mass_kg.*number"),
        (TEXT.replace("mass_kg:", "mas_kg:"), "Did you mean 'mass_kg'"),
        (TEXT + "mass_kg: 0.03\n", "'mass_kg' is given twice"),
        (TEXT.replace("spin: cw", "spin: ccw"), "cannot control"),
        (TEXT.replace("idle: 0.17", "idle: 0.05"), "raise idle"),
        (TEXT.replace("1.955e-05", "1.955e-04"), "no body has this inertia"),
        (TEXT.replace("world: {}", "world: {wind_m_s: 0}"), "not lowered"),
        (TEXT.replace("world: {}", "world: {wind: 5}"), "Did you mean 'wind_m_s'"),
        (TEXT.replace("format_version: 1", "format_version: 2"), "Upgrade Alula"),
        ("name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("", "not a vehicle file"),
        ("[" * 5000, "YAML"),
        ("#" * 300_000, "larger than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(AlulaError, match=message):
        load_vehicle(tmp_path / "mine.yaml")


ANYTHING = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=5), lambda x: st.lists(x, max_size=4), max_leaves=5
)


@given(key=st.sampled_from(list(Vehicle.model_fields)), value=ANYTHING)
def test_any_value_gives_a_message_or_a_vehicle_that_can_hover(key, value):
    try:
        vehicle = Vehicle.parse(yaml.safe_load(TEXT) | {key: value}, "file")
    except AlulaError:
        return
    assert (vehicle.hover_motors > 0).all() and (vehicle.hover_motors < 1).all()


def test_the_position_source_and_the_file_set_the_world():
    world = changed_vehicle(position_source="gps", world={"wind_m_s": 6}).default_world
    assert world.wind_m_s == 6 and world.drift_m_per_sqrt_s > 0 and world.estimate_age_s > 0.008
