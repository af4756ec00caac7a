"""Labelled data sets, read in place. Imports no torch."""
