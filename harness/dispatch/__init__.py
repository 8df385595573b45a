"""Runs unmodified models on a backend's kernels. Unlike the referee, this runs the backend's code unconfined."""

from harness.dispatch.enabled import Enabled, disable, enable
from harness.dispatch.route import Use

__all__ = ["Enabled", "Use", "disable", "enable"]
