"""Phrases that several messages share."""


def several(count: int, thing: str) -> str:
    return f"{count} {thing}" + "s" * (count != 1)
