from skood._utils.messages import progress_bar as progress_bar  # FORWARD
