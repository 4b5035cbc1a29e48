"""The scoring protocol, its metrics and the evaluator."""
