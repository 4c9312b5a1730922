# FlyBy's network: four tanh layers of 160, shared by the actor and the critic.
network: {actor: [160, 160, 160, 160], activation: tanh, shared_trunk: true}
