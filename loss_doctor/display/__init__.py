"""Text for people: numbers as they would write them, and log text made safe to show."""
