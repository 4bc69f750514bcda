"""The stages of a fit, each of which can be used without an estimator.

`problem.py` reads the input, and `backbone.py` may turn it into features. A `method.py` makes a
plan for the problem, often with a model from `bias/`. One of the `learners/` then trains the
main model. Every network among these is trained by the loop in `_training/`.
"""
