"""A learner trains the main model by a plan. There is one for each kind of main model.

`prepare(problem)` raises for a problem that it would fail on, before a method spends time on it.
`fit(problem, plan)` returns a `Fitted`.
"""
