"""Where the stages report their timings. This one ignores them; `metrics.Metrics` keeps them."""


class Observer:
    def stage(self, name: str, seconds: float) -> None: ...

    def batch(self, size: int, *, waiting: int) -> None: ...

    def delay(self, feed: str, seconds: float) -> None: ...

    def heartbeat(self) -> None:
        """The loop that hands out results is still turning."""
