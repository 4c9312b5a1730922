"""The batch environment, its two engines, and the tasks."""
