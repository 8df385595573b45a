"""The trusted process: it owns seeds, inputs, reference, clock and verdict, and never imports a backend.

`Referee` is in `harness.referee.referee`, so that importing this package does not import torch.
"""

from harness.referee.plan import new_plan

__all__ = ["new_plan"]
