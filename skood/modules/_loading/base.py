from skood.modules._loading.models import Pretrained as Pretrained  # FORWARD
