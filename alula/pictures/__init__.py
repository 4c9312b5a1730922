"""Videos, the viewer, recordings and plots."""
