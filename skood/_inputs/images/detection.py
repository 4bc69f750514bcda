from skood._inputs.images.sources import as_image_source as as_image_source  # FORWARD
from skood._inputs.images.sources import labels_of as labels_of  # FORWARD
