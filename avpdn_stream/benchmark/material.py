"""A clip and weights to time, for want of real ones."""

from pathlib import Path

from avpdn_stream.core.cache import cached
from avpdn_stream.video import synthetic

LOOP = 50  # This many frames are drawn and encoded. Longer clips repeat them.


def recording(width: int = 1920, height: int = 1080, megabits: int = 8, frames: int = 500) -> Path:
    """Synthetic H.264 at 25 frames/s, with the grain that makes it use its bit rate."""
    import av

    length, drawing = min(LOOP, frames), Path(synthetic.__file__).read_bytes()

    def make_loop(path: Path) -> None:
        size = {"width": width, "height": height, "frames": length}
        synthetic.write_synthetic_clip(path, **size, bit_rate=megabits * 10**6)

    def repeat(path: Path) -> None:
        loop = cached("loop.mp4", (drawing, width, height, megabits, length), make_loop)
        with av.open(loop) as source, av.open(path, "w") as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            for start in range(0, frames, LOOP):
                source.seek(0)
                for packet in source.demux(video=0):
                    if packet.pts is not None and packet.dts is not None and packet.time_base:
                        shift = int(start / (synthetic.RATE * packet.time_base))
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        target.mux(packet)

    return cached("bench.mp4", (drawing, width, height, megabits, frames), repeat)


def untrained_weights(preset: str) -> Path:
    """They take as long as trained ones in the same precision, and find nothing."""
    from avpdn_stream.training.recipe import load_architecture

    architecture = load_architecture(preset)

    def make(path: Path) -> None:
        import torch

        from avpdn_stream.model.network import AVPDN
        from avpdn_stream.model.storage import save_network
        from avpdn_stream.model.weights import ModelInfo

        info = ModelInfo(
            architecture=architecture,
            classes=("untrained",),
            mean=(0.5,) * 3,
            std=(0.5,) * 3,
            threshold=1.0,
            terms="Random weights, for timing only.",
        )
        torch.manual_seed(0)
        network = AVPDN(architecture, 1)
        for layer in network.modules():  # A runtime may drop a branch that is all zero.
            if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear) and not layer.weight.any():
                torch.nn.init.normal_(layer.weight, std=0.01)
        save_network(network, info, path)

    return cached("untrained.safetensors", architecture, make)
