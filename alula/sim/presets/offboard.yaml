# For `alula fly --mode offboard`: most episodes go over a link to an autopilot's own rate loop.
actions: rates
world: {offboard_share: 0.7}
