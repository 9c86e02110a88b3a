"""FedPOB between separate parties. Read `hub.Hub.play_round`, then `node.respond`.

Only `app` knows Flower.
"""
