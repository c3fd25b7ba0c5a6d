"""Following a run while it is written. Only this package looks at the clock."""
