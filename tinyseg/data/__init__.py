"""Reading, pairing and splitting images and masks. Needs only the core install."""

from tinyseg.data.dataset import Dataset, Split, open_dataset
from tinyseg.data.folders import sample_image

__all__ = ["Dataset", "Split", "open_dataset", "sample_image"]
