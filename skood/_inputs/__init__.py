"""Whatever the user passed, checked and turned into rows that positions can index."""
