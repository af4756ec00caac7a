"""Rewrites a trained network into an equivalent one with fewer operations."""

from itertools import pairwise

from timm.layers import BatchNormAct2d
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from avpdn_stream.model.attention import AdaptiveAttention
from avpdn_stream.model.encoder import RepBlock
from avpdn_stream.model.layers import ConvNorm
from avpdn_stream.model.network import AVPDN


def fuse(network: AVPDN) -> AVPDN:
    """In place: folds batch norms, merges parallel convolutions and fixes constant tables."""
    for module in list(network.eval().modules()):
        if isinstance(module, RepBlock | ConvNorm | AdaptiveAttention):
            module.fuse()
    for module in list(network.backbone.modules()):
        _fold_backbone_norms(module)
    return network


def _fold_backbone_norms(parent: nn.Module) -> None:
    # timm's convolutional networks declare each batch norm right after the convolution it follows,
    # and name it bn*. Pre-activation networks, for which folding would be wrong, name theirs norm*.
    for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
        follows, owner = norm_name.startswith("bn") or isinstance(parent, nn.Sequential), parent
        if isinstance(conv, nn.Sequential) and len(conv):  # a stem of several layers
            owner, conv_name, conv = conv, str(len(conv) - 1), conv[-1]
        if follows and isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(owner, conv_name, fuse_conv_bn_eval(conv, norm))
            activation = norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity()
            setattr(parent, norm_name, activation)
