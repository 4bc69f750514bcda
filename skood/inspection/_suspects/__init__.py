"""Name the things in the rows that predict the label and move a model."""
