"""Scores for detections."""
