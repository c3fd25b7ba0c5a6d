"""The reports of `diff`. Each module here stands in for the report of its name."""
