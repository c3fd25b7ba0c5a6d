"""Tiny real trainings, most with one known mistake, whose logs test whether the true cause is named."""
