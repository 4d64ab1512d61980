"""The `cap` command. Each subcommand parses, calls one function and prints."""

from .app import main

__all__ = ["main"]
