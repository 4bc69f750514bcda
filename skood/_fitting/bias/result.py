from skood._fitting.bias.calibration import Bias as Bias  # FORWARD
