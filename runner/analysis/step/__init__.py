"""Takes one step of a run apart: by role, layer, loss term and example."""
