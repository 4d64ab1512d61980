"""Quicker forms of the frozen networks' layers."""
