from skood._utils.pickling import on_cpu as on_cpu  # FORWARD
