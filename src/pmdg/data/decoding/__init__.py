"""From image files and objects to 8-bit RGB pixels."""
