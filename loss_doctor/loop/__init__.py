"""Judges a run from inside its training loop. Nothing here goes by the clock or imports a framework."""
