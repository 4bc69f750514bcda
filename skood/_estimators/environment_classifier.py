from skood._estimators.families import EnvironmentClassifier as EnvironmentClassifier  # FORWARD
