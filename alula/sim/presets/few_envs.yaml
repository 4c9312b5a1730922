# SAC or TD3 with 16 environments: far fewer steps, each learned from several times.
sac: &recipe {steps: 500000, num_envs: 16, horizon: 64, updates: 16, minibatch: 256, buffer: 131072, n_step: 4}
td3: *recipe
