"""The built-in metrics that score rows. Each module has one `score_rows`."""
