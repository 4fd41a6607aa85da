"""Everything that plays an environment: the actor and the evaluator."""
