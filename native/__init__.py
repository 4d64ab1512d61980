"""Calls into hand-written C: the compiler driver, and linear layers in 8-bit integers."""
