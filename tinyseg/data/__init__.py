"""Reading, pairing and splitting images and labels. Needs only the core install. See docs/data.md."""

from tinyseg.data.dataset import Dataset, Split
from tinyseg.data.opening import Recorded, open_dataset
from tinyseg.data.reading import Reading
from tinyseg.data.samples import Samples, open_samples

__all__ = ["Dataset", "Reading", "Recorded", "Samples", "Split", "open_dataset", "open_samples"]
