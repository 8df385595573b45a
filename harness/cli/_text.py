def printable(text: str) -> str:
    """Someone else's text, with nothing left in it that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
