# What the rate schedule, the entropy bonus, the episode's length and the goal's distance each do for PPO.
#   alula sweep examples/ablation.yaml --out runs/ablation
settings:
  task: goto_plain
  engine: fused
  learner: ppo
grid:
  seed: [0, 1, 2, 3]
ablate:  # one change at a time, beside the baseline
  ppo.schedule: [adaptive]
  ppo.entropy_bonus: [0, 0.02]
  episode_s: [2, 10]
  level.goal_distance_m: [0.5, 2.5]
