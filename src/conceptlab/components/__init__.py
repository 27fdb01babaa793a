"""Objectives, sources and metrics as plain functions: how they are found, checked and called."""
