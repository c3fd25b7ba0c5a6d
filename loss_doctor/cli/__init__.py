"""The command line: its options, what each command does, and where the output goes."""
