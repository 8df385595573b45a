"""Whether an op's outputs are right. docs/suite.md states the rule."""

from harness.referee.answers.answer import Answer
from harness.suite.eager import Unsupported

__all__ = ["Answer", "Unsupported"]
