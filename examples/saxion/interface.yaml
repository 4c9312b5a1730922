# For policy/x500_hover.onnx of github.com/SaxionMechatronics/px4_offboard_lowlevel. It gives no yaw rate.
vehicle: x500
rate_hz: 100
axes: flu
observation:
- {value: goal, frame: world}
- {value: rotation}
- {value: velocity, frame: body}
- {value: angular_velocity, frame: body}
action_clip: [-1, 1]
action:
- {value: thrust_n, scale: 32, offset: hover}
- {value: roll_rate_rad_s, scale: 4}
- {value: pitch_rate_rad_s, scale: 4}
