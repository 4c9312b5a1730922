"""Preflight, missions and flights. It needs none of torch, Genesis or TVM."""
