from skood.corruptions._corruption import Corruption as Corruption  # FORWARD
from skood.corruptions._images import ImageCorruption as ImageCorruption  # FORWARD
