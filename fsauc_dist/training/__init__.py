"""From data and options to a model: statistics, a plan, the stages, then refinement."""
