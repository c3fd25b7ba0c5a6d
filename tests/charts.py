"""Reads a Mermaid chart back."""

import json
import re

import numpy as np

FIRST, SECOND, MUTED, ONSET = "#3b82f6", "#2da44e", "#a8b0b9", "#f0a020"


def strokes(markdown, colour=FIRST):
    """The steps and values of each line of that colour, in the first chart."""
    colours = re.search(r'Palette": "(.*?)"', markdown)[1].split(", ")
    lines = zip(colours, re.findall(r"x-axis (\S+) --> (\S+)\n  line (.*)", markdown), strict=False)
    chosen = ((float(first), float(last), json.loads(values)) for one, (first, last, values) in lines if one == colour)
    return [(np.linspace(first, last, len(values)), np.array(values)) for first, last, values in chosen]
