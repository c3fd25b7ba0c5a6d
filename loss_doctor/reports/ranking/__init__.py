"""The reports of `compare`. Each module here stands in for the report of its name."""
