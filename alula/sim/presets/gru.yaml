# A recurrent policy: one dense layer of 32, and a GRU of 32.
network: {actor: [32], memory: 32}
