from skood.modules._loading.models import PretrainedImages as PretrainedImages  # FORWARD
