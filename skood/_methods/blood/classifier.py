from skood._methods.blood.method import BLOODClassifier as BLOODClassifier  # FORWARD
