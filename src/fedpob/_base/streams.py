"""The random streams of the methods. Each is drawn from `default_rng([seed, STREAM, ...])`.

Seeded runs are a promise, so a number never changes.
"""

SHARED = 1  # what all parties draw alike: θ₀, or the survey's Ω
AGENT = 2  # an agent's own choices
POOL_SPLIT = 3  # which prompts are shared, and which are private
POOL_ORDER = 4  # the order of an agent's pool
COINS = 5  # the outcomes of simulated duels
FOURIER = 6  # random Fourier features; no method that draws them draws FedOne's noise
FEDONE_NOISE = 6
FEDONE_CLIENTS = 7
RACE_CHANCE = 21  # the draws that say how likely each finalist is to be the best
EXAMPLE_SPLIT = 22  # which recorded examples are for validation, and which for the test
SHOT_SETS = 23  # how a set of worked examples moves a prompt's embedding
LINEAR_WORLD = 31  # the prompts and each agent's θ in a made-up world
MODEL_ORDER = 32  # which agent gets which LLM
SCORE_NOISE = 33
