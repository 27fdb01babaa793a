"""The built-in objectives: each module has a function from one text to its loss terms."""
