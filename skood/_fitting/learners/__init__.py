"""A learner trains the main model by a plan. There is one for each kind of main model."""
