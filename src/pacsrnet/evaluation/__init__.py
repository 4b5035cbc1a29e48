"""The scoring protocol, the evaluator, tables and figures."""
