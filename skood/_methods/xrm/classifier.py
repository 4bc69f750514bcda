from skood._methods.xrm.method import XRMClassifier as XRMClassifier  # FORWARD
