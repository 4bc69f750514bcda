from skood._utils.device import keeping_attention_dropout as keeping_attention_dropout  # FORWARD
