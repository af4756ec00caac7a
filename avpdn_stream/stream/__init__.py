"""The moving parts of a run: its feeds, its threads and the stages that each frame passes."""
