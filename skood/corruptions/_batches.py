from skood.corruptions._corruption import as_batch_corruption as as_batch_corruption  # FORWARD
from skood.corruptions._corruption import augmentation_transforms  # noqa: F401  # FORWARD
