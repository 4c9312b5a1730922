"""The simulator's plant, with its noise, air and battery, as the body of a stand-in autopilot."""

import numpy as np
from stand_in_body import DT, Body, G, turned
from stand_ins import flip

from alula.hil.plant import BenchPlant
from alula.sim.settings import RunSettings


def changed(vehicle, mass=1.0, lag=1.0, inertia=1.0, thrust=1.0, drag=1.0):
    old = vehicle.propulsion
    lags = {"lag_up_s": lag * old.lag_up_s, "lag_down_s": lag * old.lag_down_s}
    propulsion = old.model_copy(update=lags | {"thrust_curve_n": tuple(thrust * c for c in old.thrust_curve_n)})
    tuples = {"inertia_kg_m2": inertia, "drag_n_per_m_s": drag}
    scaled = {name: tuple(factor * each for each in getattr(vehicle, name)) for name, factor in tuples.items()}
    return vehicle.model_copy(update=scaled | {"mass_kg": mass * vehicle.mass_kg, "propulsion": propulsion})


class PlantBody(Body):
    """Its state is the estimate. The controller is tuned for the true vehicle, as its owner would have tuned it."""

    def __init__(self, vehicle, seed=0, rotors=1.0, wind_w=(1.0, 0.5, 0.0)):
        super().__init__(vehicle)
        world = vehicle.default_world.nominal().model_copy(update={"turbulence_m_s": 0.2})
        self.plant = BenchPlant(vehicle, DT, RunSettings(engine="fused", seed=seed, world=world))
        self.plant.disturb(wind_w, rotors)
        self._random, self._rate_trim = np.random.default_rng(seed), np.zeros(3)

    def mix(self, collective, rates):
        self._rate_trim += 0 if self.on_ground else 1.5 * DT * (np.array(rates) - self.omega)
        return super().mix(collective, rates + self._rate_trim)

    def step(self, commands):
        curve, truth = self.vehicle.propulsion.thrust_curve_n, self.plant.truth
        before = truth[3:6].copy()
        self.plant.step([(curve[0] + x * (curve[1] + x * curve[2])) / sum(curve) * (x > 0) for x in commands])
        force_b = turned(truth[6:10].tolist(), ((truth[3:6] - before) / DT + (0, 0, G)).tolist(), -1)
        state, rest_m = self.plant.estimate.tolist(), self.vehicle.rest_height_m
        self.specific_force = flip((force_b + self._random.normal(0, 0.4, 3)).tolist())
        self.pos, self.vel = flip([*state[:2], state[2] - rest_m]), flip(state[3:6])
        self.quat, self.omega = [state[6], *flip(state[7:10])], flip(state[10:])
        self.on_ground = bool(truth[2] < rest_m + 1e-3)
        self.crashed |= self.on_ground and bool(np.linalg.norm(before) > 1.5)
