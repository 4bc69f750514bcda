from skood._inputs.formats import ImageFormat as ImageFormat  # FORWARD
