from skood.modules._pretrained import PooledImageNetwork as PooledImageNetwork  # FORWARD
