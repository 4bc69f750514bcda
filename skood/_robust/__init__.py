"""`RobustClassifier`: turn knowledge into candidates, try them on held-out rows, and keep one."""
