"""Sources, decoders and the geometry of a frame."""
