"""The engine behind `group_report`, `compare`, the audit and `RobustClassifier`.

`folds` holds rows out and predicts them. `grouping` divides the predictions, and gives each part a
`Score` on a `Metric`. `scores` resamples the patients, or else the rows. From that, `intervals`
bounds one score, and `gains` the difference between two models.
"""
