format_version: 1
kind: submersible
name: bluerov2_arm
description: BlueROV2 Heavy with a Reach Alpha 5 arm under its bow
mass_kg: 13.5
inertia_kg_m2: [0.26, 0.23, 0.37]
dynamics:
  water_kg_m3: 1000
  volume_m3: 0.0134
  buoyancy_centre_b: [0, 0, 0.01]
  added_mass: [6.36, 7.12, 18.68, 0.189, 0.135, 0.222]
  linear_damping: [13.7, 0, 33, 0, 0.8, 0]
  quadratic_damping: [141, 217, 190, 1.19, 0.47, 1.5]
thrusters:
- {pos_b: [0.156, -0.111, -0.085], axis_b: [0.707107, 0.707107, 0]}
- {pos_b: [0.156, 0.111, -0.085], axis_b: [0.707107, -0.707107, 0]}
- {pos_b: [-0.156, -0.111, -0.085], axis_b: [-0.707107, 0.707107, 0]}
- {pos_b: [-0.156, 0.111, -0.085], axis_b: [-0.707107, -0.707107, 0]}
- {pos_b: [0.12, -0.218, 0], axis_b: [0, 0, 1]}
- {pos_b: [0.12, 0.218, 0], axis_b: [0, 0, 1]}
- {pos_b: [-0.12, -0.218, 0], axis_b: [0, 0, 1]}
- {pos_b: [-0.12, 0.218, 0], axis_b: [0, 0, 1]}
thrust_n: 30.4
thruster_lag_s: 0.076
arm:
- {joint_pos: [0.25, 0, -0.2], axis: [0, 0, -1], range_rad: [-3.05, 3.05], torque_n_m: 9, speed_rad_s: 0.5, lag_s: 0.03,
   mass_kg: 0.194, centre: [0, 0, -0.0165], inertia_kg_m2: [3.7e-5, 3.7e-5, 3.88e-5], length_m: 0.033, radius_m: 0.02}
- {joint_pos: [0.02, 0, -0.033], axis: [0, 1, 0], range_rad: [0, 3.49], torque_n_m: 9, speed_rad_s: 0.5, lag_s: 0.03,
   mass_kg: 0.429, centre: [0.02, 0, 0.0725], inertia_kg_m2: [8.91e-4, 8.91e-4, 8.58e-5], length_m: 0.225, radius_m: 0.02}
- {joint_pos: [0.04, 0, 0.1453], axis: [0, -1, 0], range_rad: [0, 3.22], torque_n_m: 9, speed_rad_s: 0.5, lag_s: 0.03,
   mass_kg: 0.115, centre: [0.02, 0, -0.0165], inertia_kg_m2: [2.19e-5, 2.19e-5, 2.3e-5], length_m: 0.033, radius_m: 0.02}
- {joint_pos: [0.02, 0, -0.033], axis: [0, 0, 1], range_rad: [0, 3.22], torque_n_m: 9, speed_rad_s: 0.5, lag_s: 0.03,
   mass_kg: 0.2, centre: [0, 0, -0.05], inertia_kg_m2: [1.87e-4, 1.87e-4, 4.0e-5], length_m: 0.1, radius_m: 0.02}
- {joint_pos: [0, 0, -0.1], axis: [1, 0, 0], range_rad: [0, 1], torque_n_m: 1, speed_rad_s: 0.5, lag_s: 0.03,
   mass_kg: 0.05, centre: [0, 0, -0.035], inertia_kg_m2: [2.2e-5, 2.2e-5, 2.5e-6], length_m: 0.07, radius_m: 0.01}
world:
  position_noise_m: 0.01
  velocity_noise_m_s: 0.01
  gyro_noise_rad_s: 0.01
  mass_spread: 0.03
  drag_spread: 0.25
  wind_m_s: 0
  current_m_s: 0.3
sources:
- >-
  Hull and thrusters: von Benzon et al., An Open-Source Benchmark Simulator: Control of a BlueROV2 Underwater Robot,
  J. Mar. Sci. Eng. 10(12), 1898 (2022), as transcribed in github.com/ViktorNfa/bluerov2_dynamics. The thrust is their
  curve's at full command, and the lag is the slow pole of their thruster's response.
- >-
  The first four links' geometry, masses, inertias, ranges, torques and speeds: the Alpha 5 description in
  github.com/Robotic-Decision-Making-Lab/alpha
estimates:
  arm mount: upside down, 0.25 m ahead of the centre of mass and 0.2 m below. Its fixed base of 0.34 kg is left out.
  arm in water: each link displaces, and drags along, the water of a cylinder about its size
  arm lag_s: a guess at its geared motors' inertia
  jaw: the fifth joint is one hinged finger, in place of the real push rod and two jaws
  world: a position from a Doppler log or a tank's cameras, and a gentle current
