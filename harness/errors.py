"""Whose fault it was. A kernel's own faults are results, not exceptions."""


class InputError(Exception):
    """What the user gave cannot be used. The message names the cause."""


class HarnessError(Exception):
    """A fault of ours or of the machine. It is never held against a backend."""
