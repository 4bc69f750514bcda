from skood._estimators.storage import (
    without_rare_group_names as without_rare_group_names,  # FORWARD
)
from skood._estimators.storage import without_rare_strings as without_rare_strings  # FORWARD
