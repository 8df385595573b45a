"""The confined processes that import a backend and call it. Nothing here is trusted with a verdict or a time."""
