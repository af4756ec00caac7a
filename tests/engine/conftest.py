import pytest

from avpdn_stream.engine.eager import EagerEngine


class Remembering:
    """The eager engine is slow, and the agreement check always shows it the same pictures."""

    batch_size = 1

    def __init__(self, engine):
        self.engine, self.outputs = engine, {}

    def __call__(self, pictures):
        if (key := pictures[0].tobytes()) not in self.outputs:
            self.outputs[key] = self.engine(pictures)
        return self.outputs[key]


@pytest.fixture(scope="session")
def _remembering(shipped):
    return Remembering(EagerEngine.load(shipped, "cpu"))


@pytest.fixture
def reference(_remembering, monkeypatch):
    monkeypatch.setattr(EagerEngine, "load", lambda weights, device: _remembering)
    return _remembering
