"""From weights to a fast callable: CUDA graph, OpenVINO or eager PyTorch."""
