"""Learners, runs and evaluation."""
