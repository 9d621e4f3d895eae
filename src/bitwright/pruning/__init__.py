"""Setting weights to zero: which ones, when, and how the rest make up for it."""
