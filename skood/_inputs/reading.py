from skood._inputs.formats import Target as Target  # FORWARD
from skood._inputs.formats import read_rows as read_rows  # FORWARD
