from skood.modules._loading.models import DEFAULT_ENCODER as DEFAULT_ENCODER  # FORWARD
from skood.modules._loading.models import PretrainedText as PretrainedText  # FORWARD
