"""Colours and sizes that read on both light and dark pages. Backgrounds are always transparent."""

INK = "#808891"  # Axes and their text. In SVG it becomes `currentColor`.
BLUE = "#3b8bdd"
ORANGE = "#e08a1e"
RED = "#e5484d"
FONT = "DejaVu Sans"  # It ships with matplotlib. In SVG the page's font takes its place.
FONT_SIZE = 11  # Pixels.
