"""Reads the settings that a run was trained with. Values may stay text, and nothing is constructed or evaluated."""
