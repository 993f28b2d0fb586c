"""Networks to measure, and the commands that compare the two runtimes on them."""
