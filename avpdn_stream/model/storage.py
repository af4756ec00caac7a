"""Networks to and from weights files."""

import json
from pathlib import Path

from safetensors.torch import load_file, save

from avpdn_stream.core.errors import AvpdnError, one_line
from avpdn_stream.core.files import replacing
from avpdn_stream.model.network import AVPDN
from avpdn_stream.model.weights import CHECKSUM, ModelInfo, Weights, tensors_checksum


def save_network(network: AVPDN, info: ModelInfo, path: Path) -> None:
    tensors = {}
    for name, tensor in network.state_dict().items():
        # Counters, and the rare batch-norm variance past fp16's range, keep their type.
        fits = tensor.is_floating_point() and tensor.half().isfinite().all()
        tensors[name] = (tensor.half() if fits else tensor).cpu().contiguous()
    metadata = info.to_metadata() | {CHECKSUM: json.dumps(tensors_checksum(save(tensors)))}
    with replacing(path) as draft:
        draft.write_bytes(save(tensors, metadata))


def load_network(weights: Weights) -> AVPDN:
    """The unfused fp32 network, in evaluation mode."""
    tensors = load_file(weights.path)
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise AvpdnError(f"{weights.path}: {name} holds NaN or infinity")
    try:
        network = AVPDN(weights.info.architecture, len(weights.info.classes))
        network.load_state_dict(tensors)
    except (RuntimeError, ValueError) as error:
        cause = one_line(error)
        raise AvpdnError(f"{weights.path}: does not fit its architecture: {cause}") from error
    return network.eval()
