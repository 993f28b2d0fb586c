"""The ways in which labels are saved. Each gives a `Labelling`, and knows nothing of folders or splits."""
