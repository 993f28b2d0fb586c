"""A float Graph to full int8: calibration, and quantisation-aware training (QAT) on the Graph itself."""
