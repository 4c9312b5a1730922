# SAC or TD3 with 512 environments: many steps, each learned from about once.
sac: &recipe {num_envs: 512, horizon: 16, updates: 12, minibatch: 512, buffer: 131072}
td3: *recipe
