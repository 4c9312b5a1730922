format_version: 1
name: crazyflie
description: Bitcraze Crazyflie 2.1 with brushed motors, identified from flight data.
mass_kg: 0.027
inertia_kg_m2: [1.029e-5, 1.105e-5, 1.955e-5]
rotors:  # M1 to M4
- {pos_b: [0.028, -0.028, 0.0], spin: ccw}
- {pos_b: [-0.028, -0.028, 0.0], spin: cw}
- {pos_b: [-0.028, 0.028, 0.0], spin: ccw}
- {pos_b: [0.028, 0.028, 0.0], spin: cw}
propulsion:
  thrust_curve_n: [0.02127, -0.01118, 0.12013]
  thrust_coefficient: 2.0e-8
  torque_per_thrust_m: 0.00455
  lag_up_s: 0.072
  lag_down_s: 0.072
  rotor_inertia_kg_m2: 2.5e-8
  idle: 0.17
drag_n_per_m_s: [0.010, 0.010, 0.009]
rest_height_m: 0.015
position_source: mocap
gyro_cutoff_hz: 80
sources:
- "arplaboratory/data-driven-system-identification at 2d267dd0, sysid.ipynb: mass, inertia, arm, thrust curve, torque, lag"
- "bitcraze/crazyflie-firmware at 2a18fc29: motor order and gyro filter"
estimates:
  inertia_kg_m2: The source assumes the yaw moment.
  propulsion.thrust_coefficient: Fitted to public thrust-stand and flight logs, which give 1.9e-8 to 2.02e-8.
  propulsion.rotor_inertia_kg_m2: A 45 mm propeller of 0.25 g, heavier towards its hub.
  propulsion.idle: Just above the least thrust on the fitted curve.
  drag_n_per_m_s: Between the values of RotorPy and of learnsyslab/drone-models.
  rest_height_m: From the size of the frame.
