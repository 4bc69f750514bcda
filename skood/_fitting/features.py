from skood._fitting.backbone import FeatureRows as FeatureRows  # FORWARD
from skood._fitting.backbone import features_for_prediction as features_for_prediction  # FORWARD
