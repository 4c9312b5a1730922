format_version: 1
name: crazyflie_brushless
description: Bitcraze Crazyflie 2.1 Brushless with a 500 mAh battery.
mass_kg: 0.04338
inertia_kg_m2: [2.5e-5, 2.8e-5, 4.9e-5]
rotors:  # M1 to M4
- {pos_b: [0.035355, -0.035355, 0.0], spin: ccw}
- {pos_b: [-0.035355, -0.035355, 0.0], spin: cw}
- {pos_b: [-0.035355, 0.035355, 0.0], spin: ccw}
- {pos_b: [0.035355, 0.035355, 0.0], spin: cw}
propulsion:
  thrust_curve_n: [0.0, -0.006787, 0.206787]
  thrust_coefficient: 3.84e-8
  torque_per_thrust_m: 0.00594
  lag_up_s: 0.065
  lag_down_s: 0.065
  rotor_inertia_kg_m2: 5.0e-8
  idle: 0.107
drag_n_per_m_s: [0.0215, 0.0215, 0.0236]
rest_height_m: 0.02
position_source: mocap
gyro_cutoff_hz: 80
sources:
- "learnsyslab/drone-models at 6b8319a1, params.toml, cf21B_500: its curve in rpm, with full throttle at 0.2 N"
- "bitcraze/crazyflie-firmware at 2a18fc29: motor order, least thrust and gyro filter"
estimates:
  propulsion.thrust_coefficient: The source's curve at hover.
  propulsion.rotor_inertia_kg_m2: A 55 mm propeller and a motor bell.
  rest_height_m: From the size of the frame.
