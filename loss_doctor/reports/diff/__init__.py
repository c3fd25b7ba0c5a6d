"""Each report's way of showing a `diff`."""
