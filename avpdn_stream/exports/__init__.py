"""Results and weights in the formats of other tools, one file for each."""
