from skood._estimators.families import BiasedModelClassifier as BiasedModelClassifier  # FORWARD
