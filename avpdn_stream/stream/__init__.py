"""The moving parts of a run: feeds, threads, tracking and metrics."""
