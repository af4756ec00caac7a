"""Stored results as label files, tables and data sets."""
