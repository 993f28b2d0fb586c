"""Image segmentation on microcontrollers."""
