"""Typed settings. `study.load_study` checks a whole configuration."""
