"""A submersible with an arm: its plant, its controller and its task."""
