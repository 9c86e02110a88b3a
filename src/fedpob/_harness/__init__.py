"""What `fedpob.experiments` needs to run any method. Read `experiments.py` first.

`registry` finds a method by name, and `file_methods` loads a user's own. `contract` checks what a
method returns, `ledger` counts what it spends, and `records` writes the run down. `worlds` gives
a replay its feedback, and `regret` judges it. `calls` is the loop for methods that buy single LLM
calls. `export` writes tables of results, and `privacy` turns an ε into noise.
"""
