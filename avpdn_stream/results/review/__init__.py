"""The local page on which a doctor judges sightings."""
