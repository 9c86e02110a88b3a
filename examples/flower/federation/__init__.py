"""FedPOB between separate parties. Read `hub.Hub.play_round`, then `node.Node.answer`.

Only `app` and `transport` know Flower.
"""
