from skood.modules._loading.loaded import seal as seal  # FORWARD
from skood.modules._loading.loaded import unseal as unseal  # FORWARD
