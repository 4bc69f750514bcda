from skood.corruptions._images import image_source_for as image_source_for  # FORWARD
from skood.corruptions._images import read_arrays as read_arrays  # FORWARD
