"""The data passed along: what a log says, the run it describes, and its diagnosis. Plain data, with no I/O."""
