"""A released module with no public names. The judges are part of `fedpob.live`."""
