"""Load a Hugging Face model by name or folder, or copy one that the user has loaded."""
