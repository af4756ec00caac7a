"""Decoded frames, whose pixels are converted only as far as they are needed."""
