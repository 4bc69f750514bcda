from skood.modules._loading.models import find_pretrained as find_pretrained  # FORWARD
