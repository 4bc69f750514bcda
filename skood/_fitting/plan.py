from skood._fitting.method import TrainingPlan as Plan  # noqa: F401  # FORWARD
