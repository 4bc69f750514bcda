from skood._inputs.formats import TextFormat as TextFormat  # FORWARD
