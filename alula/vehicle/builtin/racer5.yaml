format_version: 1
name: racer5
description: A 5-inch racing quad, from a model identified in flight for each unit of mass and inertia.
mass_kg: 0.45
inertia_kg_m2: [1.47e-3, 1.53e-3, 2.7e-3]
rotors:
- {pos_b: [0.075, -0.085, 0.0], spin: ccw}
- {pos_b: [-0.075, 0.085, 0.0], spin: ccw}
- {pos_b: [0.075, 0.085, 0.0], spin: cw}
- {pos_b: [-0.075, -0.085, 0.0], spin: cw}
propulsion:
  thrust_curve_n: [0.0, 0.0, 12.17]
  thrust_coefficient: 1.12e-6
  torque_per_thrust_m: 0.013
  lag_up_s: 0.04
  lag_down_s: 0.04
  rotor_inertia_kg_m2: 5.3e-6
  idle: 0.0052
drag_n_per_m_s: [0.087, 0.130, 0.087]
rest_height_m: 0.03
position_source: mocap
gyro_cutoff_hz: 100
sources:
- "tudelft/optimal_quad_control_RL at c97b5196, randomization.py: thrust, torque and drag ratios, lag, speed range"
estimates:
  mass_kg: The source gives none. This one matches its thrust ratio to 5-inch propellers on thrust stands.
  rotors: A usual 5-inch frame.
  inertia_kg_m2: Roll and pitch follow from the source's ratios with that mass and frame; yaw is a guess.
  propulsion.thrust_curve_n: The source's ratio times the mass, with full throttle at 3296 rad/s.
  propulsion.thrust_coefficient: The source's ratio times the mass.
  propulsion.torque_per_thrust_m: The source's ratio at hover times the yaw moment.
  propulsion.rotor_inertia_kg_m2: The source's ratio times the yaw moment.
  drag_n_per_m_s: The source's ratios at hover times the mass; z is taken equal to x.
  rest_height_m: From the size of the frame.
  gyro_cutoff_hz: A usual racing tune.
