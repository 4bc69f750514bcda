from skood._inputs.text.rows import in_form_of as in_form_of  # FORWARD
from skood._inputs.text.rows import read_texts as read_texts  # FORWARD
