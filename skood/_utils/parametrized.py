from skood._utils.pickling import picklable as picklable  # FORWARD
from skood._utils.pickling import reparametrized as reparametrized  # FORWARD
from skood._utils.pickling import with_plain_weights as with_plain_weights  # FORWARD
