"""How `fedpob.llm` reaches a model. Read `llm.py` first, and then `buying`.

`buying` gets the replies that the store lacks, on `threads`, and `tally` watches them for waste.
`http` talks to an endpoint, with the user's own `fields`, and `responses` reads what it sends.
`local` runs a model on this machine, and `embeddings` embeds texts either way.
"""
