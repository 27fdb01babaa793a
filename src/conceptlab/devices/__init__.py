"""Devices, dtypes, memory and process groups."""
