"""The five methods of the paper's Table 1, one to a file. `docs/baselines.md` credits them and lists departures."""
