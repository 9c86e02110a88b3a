"""The parts of launch.py: a whole federation on 127.0.0.1. None of this goes to a node."""
