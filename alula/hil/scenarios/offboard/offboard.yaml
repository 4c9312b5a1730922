description: >-
  Thrust and body rates go over a slow link to an autopilot's own rate loop. The policy takes over in a hover, moves
  twice, and meets a gust.
duration_s: 16
start: {pos_w: [0, 0, 2]}
world: {offboard_share: 1, link_delay_s: 0.04, rate_accel_rad_s2: 19}
events:
- {at_s: 0, goal_w: [0, 0, 2], request: fallback}
- {at_s: 1, request: policy}
- {at_s: 3, goal_w: [1, 0.5, 2.5]}
- {at_s: 7.5, goal_w: [0, 1.5, 2]}
- {at_s: 11, for_s: 1, wind_w: [3, 4, 0]}
limits: {policy_fraction: 0.9, tilt_deg: 60}
