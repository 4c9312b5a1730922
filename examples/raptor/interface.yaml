# For RAPTOR (github.com/rl-tools/raptor), which adapts to its quadrotor. Name your own, and try it on the bench first.
vehicle: x500
rate_hz: 100
axes: flu
observation:
- {value: position, frame: world, clip: 0.5}  # as in PX4's module for it
- {value: rotation}
- {value: velocity, frame: world, clip: 2}  # that module has 1, with which a step down ends in a dive
- {value: angular_velocity, frame: body}
- {value: last_action}
action_clip: [-1, 1]
action:
- {value: rotor_throttle, at: front_right, spin: ccw, scale: 0.5, offset: 0.5}
- {value: rotor_throttle, at: rear_right, spin: cw, scale: 0.5, offset: 0.5}
- {value: rotor_throttle, at: rear_left, spin: ccw, scale: 0.5, offset: 0.5}
- {value: rotor_throttle, at: front_left, spin: cw, scale: 0.5, offset: 0.5}
