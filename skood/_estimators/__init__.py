"""The base classes: everything that an estimator does apart from its method."""
