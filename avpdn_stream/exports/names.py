"""The names and class numbers that data set formats need."""

from collections.abc import Sequence

from avpdn_stream.results import Result


def image_name(result: Result) -> str:
    """A video's frames are named as CVAT names them."""
    return result.file or f"frame_{result.frame:06}.png"


class Classes(dict[str, int]):
    """The weights' classes in their order, and then any other label as it turns up."""

    def __init__(self, known: Sequence[str]) -> None:
        super().__init__({label: number for number, label in enumerate(known)})

    def __missing__(self, label: str) -> int:
        return self.setdefault(label, len(self))
