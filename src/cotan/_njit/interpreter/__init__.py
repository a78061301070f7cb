"""The partial evaluator: it runs a syntax tree, doing what is known and tracing the rest."""
