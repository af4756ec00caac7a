"""Stored results: reading, exporting and reporting on them."""
