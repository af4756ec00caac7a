"""Whole archives: resumable batches, on this machine or on Ray."""
