format_version: 1
name: astro_max
description: Freefly Astro Max with two batteries and no payload. Its maker publishes no dynamics, so most are estimates.
mass_kg: 5.831
inertia_kg_m2: [0.17, 0.17, 0.31]
rotors:
- {pos_b: [0.309, -0.309, 0.0], spin: ccw}
- {pos_b: [-0.309, 0.309, 0.0], spin: ccw}
- {pos_b: [0.309, 0.309, 0.0], spin: cw}
- {pos_b: [-0.309, -0.309, 0.0], spin: cw}
propulsion:
  thrust_curve_n: [0.0, 0.0, 42.9]
  thrust_coefficient: 2.71e-4
  torque_per_thrust_m: 0.028
  lag_up_s: 0.08
  lag_down_s: 0.10
  rotor_inertia_kg_m2: 9.0e-4
  idle: 0.03
drag_n_per_m_s: [1.2, 1.2, 1.2]
rest_height_m: 0.25
position_source: mocap
gyro_cutoff_hz: 30
sources:
- "freefly-systems/wiki-public-astro, specs-and-interfaces: mass, size, propellers, motor power and top speed"
- "breuerpeter/nexus: thrust-to-weight of 1.9 at 9.2 kg"
estimates:
  rotors: A square X, from the span with and without propellers; PX4's order and spins.
  inertia_kg_m2: 0.3 kg at each arm's end, and the rest in a central block.
  propulsion.thrust_curve_n: From the nexus simulator's thrust-to-weight.
  propulsion.thrust_coefficient: That thrust at the published 3800 rpm.
  propulsion.torque_per_thrust_m: 80% of the published peak power, at that thrust and speed.
  propulsion.lag_up_s: Usual for 21-inch propellers.
  propulsion.lag_down_s: Usual for 21-inch propellers.
  propulsion.rotor_inertia_kg_m2: A 21-inch propeller of 50 g and a motor bell.
  propulsion.idle: About a sixth of full speed.
  drag_n_per_m_s: 0.2 per second, like other multirotors.
  rest_height_m: From the published height.
  gyro_cutoff_hz: Usual for PX4 on a large frame.
