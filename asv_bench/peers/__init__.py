"""Side-by-side measurements against other tools. Run each with `python -m`."""
