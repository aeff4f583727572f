"""The `mrisr` command: parsing and printing. Each command imports what it needs when it runs."""

from mrisr_tf.cli.app import main

__all__ = ["main"]
