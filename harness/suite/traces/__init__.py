"""Calls recorded from real models: their text form, the tracer, and the timed shapes chosen from them."""
