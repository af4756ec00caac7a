"""Rewrites a trained network into an equivalent one with fewer operations."""

import operator
from itertools import pairwise
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, fx, nn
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
        if isinstance(conv, nn.Sequential) and len(conv):  # This is a stem of several layers.
            owner, conv_name, conv = conv, str(len(conv) - 1), conv[-1]
        if follows and isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(owner, conv_name, fuse_conv_bn_eval(conv, norm))
            activation = norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity()
            setattr(parent, norm_name, activation)


class ConvReLU(nn.Module):
    """cuDNN runs a convolution, its bias, any residual and ReLU as one kernel."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv: Any = conv

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        conv = self.conv
        if not x.is_cuda:
            return (conv(x) if residual is None else conv(x) + residual).relu()
        rest = conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups
        if residual is None:
            return torch.cudnn_convolution_relu(x, conv.weight, *rest)
        return torch.cudnn_convolution_add_relu(x, conv.weight, residual, 1.0, *rest)


def fuse_relus(backbone: nn.Module) -> nn.Module:
    """Takes a backbone without batch norms. ReLU is the only activation that torch can fold."""
    try:
        traced = fx.symbolic_trace(backbone)
    except fx.proxy.TraceError:
        return backbone
    graph, modules = traced.graph, dict(traced.named_modules())
    for node in graph.find_nodes(op="call_module"):
        if isinstance(modules[node.target], nn.Identity):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    for node in graph.find_nodes(op="call_module"):
        if not isinstance(modules[node.target], nn.ReLU):
            continue
        source, residual = node.args[0], []
        if source.target is operator.add and len(source.users) == 1:
            source, *residual = source.args
        conv: Any = modules[source.target] if source.op == "call_module" else None
        # cuDNN's fused kernels are for dense convolutions whose channels fill tensor cores.
        dense = type(conv) is nn.Conv2d and conv.groups == 1 and conv.in_channels % 8 == 0
        if dense and len(source.users) == 1:
            traced.add_submodule(name := f"{source.name}_relu", ConvReLU(conv))
            node.target, node.args = name, (source.args[0], *residual)
    graph.eliminate_dead_code()
    traced.recompile()
    return traced
