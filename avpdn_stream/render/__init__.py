"""Drawing on frames and encoding them."""
