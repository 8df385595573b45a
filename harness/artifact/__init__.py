"""A run's zip: source, results, raw timings, seeds, environment and signature. None of this needs torch."""

from harness.artifact.format import Artifact, Origin, read_artifact, write_artifact
from harness.artifact.verify import Verification, verify_artifact

__all__ = ["Artifact", "Origin", "Verification", "read_artifact", "verify_artifact", "write_artifact"]
