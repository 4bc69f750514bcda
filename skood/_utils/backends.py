from skood._utils.device import BACKENDS as BACKENDS  # FORWARD
from skood._utils.device import backend_of as backend_of  # FORWARD
