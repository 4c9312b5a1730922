"""The module and its C, the bench firmware, and MAVLink. Nothing here imports torch, Genesis or TVM."""
