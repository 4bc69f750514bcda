from skood._training.callbacks import MEAN_AND_WORST_LOSS as MEAN_AND_WORST_LOSS  # FORWARD
from skood._training.callbacks import WORST_GROUP as WORST_GROUP  # FORWARD
from skood._training.callbacks import WORST_TRAINING_GROUP as WORST_TRAINING_GROUP  # FORWARD
from skood._training.callbacks import Rule as Rule  # FORWARD
from skood._training.callbacks import Validated as Validated  # FORWARD
