from skood._utils.messages import warn_caller as warn_caller  # FORWARD
