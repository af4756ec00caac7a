"""The types and file handling that every other folder shares."""
