"""Images in any form: arrays, files, PIL images and Datasets."""
