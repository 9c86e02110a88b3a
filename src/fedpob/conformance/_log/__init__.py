"""Check a recorded run. Read `check` first.

`reader` reads the log, with `header` for its first line and `fields` for single values. The engine
follows it, and `report` and `text` give the verdict.
"""
