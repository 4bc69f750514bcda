from skood.corruptions.tabular import TableCorruption as TableCorruption  # FORWARD
