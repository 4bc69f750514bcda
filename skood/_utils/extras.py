from skood._utils.messages import require as require  # FORWARD
