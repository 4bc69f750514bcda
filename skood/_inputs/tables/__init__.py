"""Tables: arrays, sparse matrices, and frames with categories, dates and missing values."""
