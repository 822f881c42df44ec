"""The run folder, which is the source of truth."""

FORMAT = 2

# Histograms count |gradient| in half decades. The outer bins also take all that lies beyond them.
HISTOGRAM_EDGES = [10 ** (half / 2) for half in range(-24, 9)]
