"""One file a method: its parameters and its mathematics."""
