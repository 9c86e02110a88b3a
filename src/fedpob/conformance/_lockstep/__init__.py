"""Check a running program, one request at a time. Read `verify` first.

`cases` says what is tried, and `scores`, `duels` and `tokens` try it for one algorithm each.
"""
