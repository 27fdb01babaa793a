"""What depends on the language of a text. The functions take its ISO 639-1 code."""
