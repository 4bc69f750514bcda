from skood.corruptions.photometric import _gain as _gain  # FORWARD
