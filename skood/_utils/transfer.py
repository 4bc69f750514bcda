from skood._utils.device import as_bits as as_bits  # FORWARD
from skood._utils.device import room_on as room_on  # FORWARD
from skood._utils.device import send as send  # FORWARD
