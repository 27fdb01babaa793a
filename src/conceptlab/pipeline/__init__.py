"""Job planning: the grid, paths, stages, resources and preflight checks."""
