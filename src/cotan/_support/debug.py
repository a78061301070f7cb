"""The switches in COTAN_DEBUG."""

import os


def debugging(topic: str) -> bool:
    """Is `topic` among the words of COTAN_DEBUG? `1` stands for verifying and printing the graphs."""
    words = os.environ.get("COTAN_DEBUG", "").lower().replace(",", " ").split()
    return topic in words or ("1" in words and topic in ("verify", "graph"))
