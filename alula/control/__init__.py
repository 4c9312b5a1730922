"""The laws that fly: each runs unchanged in training, on the bench and in the air."""
