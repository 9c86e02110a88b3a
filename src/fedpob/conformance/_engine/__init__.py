"""What the check of logs and the check of adapters share. Read `follower` first.

A `run` holds somebody's choices. A follower plays them beside the algorithm: `linucb`, `scores`,
`duels` and `tokens` have one each. `doubts` and `placing` find the `lines` that made a wrong value.
`diagnosis` tries the `mistakes` of the catalogue and other `readings`, and `evidence` decides
whether a mistake that fits may be named.
"""
