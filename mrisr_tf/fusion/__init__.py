"""Fusing thick-slice stacks of one head into one volume. `pipeline.py` lists the steps."""
