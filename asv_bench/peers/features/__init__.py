"""The table of every feature's time."""
