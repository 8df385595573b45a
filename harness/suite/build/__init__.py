"""Builds the suite's data: `opboard build-suite`. Nothing that judges a backend imports this package."""
