"""Concept sources, one module each."""
