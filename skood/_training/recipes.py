from skood._training.trainer import BIASED_BUDGET as BIASED_BUDGET  # FORWARD
from skood._training.trainer import MAIN_BUDGET as MAIN_BUDGET  # FORWARD
from skood._training.trainer import Budget as Budget  # FORWARD
