from skood._inputs.arguments import (
    warn_if_labels_are_quantities as warn_if_labels_are_quantities,
)  # FORWARD
