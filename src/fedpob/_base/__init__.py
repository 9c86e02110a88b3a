"""Small tools that every part uses. Nothing here needs reading to understand the papers.

`checks` refuses bad arguments, and is the one to read first. `streams` names the random streams,
`writing` saves text safely, `plugins` and `signatures` load a user's own code, and `workers` and
`blas` manage processes and threads. `bundled` finds the data, and `languages` reads the table of
words in each language. `cells` and `vocabulary` hold the bookkeeping of the methods that buy
single calls, and of FedOne. `progress` shows how far a run is, and `shell` quotes a command.
"""
