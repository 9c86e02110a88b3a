"""`python -m fedpob.adapter` serves the reference."""

from fedpob.adapter import REFERENCE, serve

serve(REFERENCE)
