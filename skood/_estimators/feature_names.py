from skood._estimators.shell import record_feature_names as record_feature_names  # FORWARD
