"""Many runs: a pool of workers that trains whatever it is asked for, and the sweeps and studies that ask."""
