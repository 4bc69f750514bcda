from skood._inputs.data import labels_and_weights as labels_and_weights  # FORWARD
from skood._inputs.data import read_training_data as read_training_data  # FORWARD
from skood._inputs.data import read_validation_data as read_validation_data  # FORWARD
from skood._inputs.data import read_weights as read_weights  # FORWARD
from skood._inputs.data import (
    warn_if_labels_are_quantities as warn_if_labels_are_quantities,  # FORWARD
)
