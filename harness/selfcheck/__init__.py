"""Proves the suite on a device: honest implementations pass every case, and kernels that do no work fail."""
