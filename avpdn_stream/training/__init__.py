"""Training: data sets, augmentation, loss and loop. Imports neither PyAV nor DALI."""
