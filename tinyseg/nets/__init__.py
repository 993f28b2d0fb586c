"""PyTorch networks. Each takes NCHW pixels from 0 to 1 and gives logits of the same height and width."""

from tinyseg.nets.unet import UNet, mobile_unet, plain_unet

__all__ = ["UNet", "mobile_unet", "plain_unet"]
