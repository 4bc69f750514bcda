"""The training loop: one skorch net, and what it needs. It knows of no method."""
