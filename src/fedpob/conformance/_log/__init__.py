"""Check a recorded run. Read `check` first.

`reader` reads the log, `followers` play its choices beside the algorithm, `mistakes` is the
catalogue of known mistakes, and `report` writes the verdict.
"""
