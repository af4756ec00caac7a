"""AVPDN as plain PyTorch modules. Knows nothing of video."""
