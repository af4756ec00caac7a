"""Where the stages report their timings. This one ignores them; `metrics.Metrics` keeps them."""


class Observer:
    def stage(self, name: str, seconds: float) -> None: ...

    def batch(self, size: int) -> None: ...

    def delay(self, feed: str, seconds: float) -> None: ...

    def heartbeat(self, *, stuck: bool, waiting: int) -> None:
        """Each turn of the results loop. `stuck`: it waited in vain for the model."""
