"""Check a recorded run. Read `check` first."""
