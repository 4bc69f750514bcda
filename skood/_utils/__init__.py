"""What any part of skood may need. Nothing here knows of rows, networks or methods."""
