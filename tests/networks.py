"""Networks with random weights, for comparing two ways of computing the same thing."""

import torch
from torch import nn


@torch.no_grad()
def randomised(module):
    """No layer is left at zero or at the identity, where a mistake could hide."""
    torch.manual_seed(0)
    for parameter in module.parameters():
        spread = 0.1 if parameter.ndim == 1 else 0.5 * parameter[0].numel() ** -0.5
        parameter += spread * torch.randn_like(parameter)
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.running_mean.normal_(0, 0.1)
            norm.running_var.uniform_(1, 2)
    return module.eval()
