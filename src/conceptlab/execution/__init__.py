"""Running a planned job: its launcher, worker, ranks and model."""
