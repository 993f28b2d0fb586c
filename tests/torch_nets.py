"""Small PyTorch networks for the tests of importing, quantising and exporting."""

import torch
from torch import nn
from torch.nn import functional as F


def settled(build, images):
    """A network in eval mode whose batch norm has seen `images`, without which the signal fades."""
    torch.manual_seed(0)
    net = build().train()
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.uniform_(layer.bias, -0.5, 0.5)
    with torch.no_grad():
        net(images)
    return net.eval()


def unit(inputs, outputs, kernel=3, stride=1, groups=1, dilation=1, activation=nn.ReLU):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class Formula(nn.Module):
    """`function(x, *layers)`, after a stem that gives 8 channels."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.stem, self.layers = (
            function,
            unit(3, 8, activation=nn.Identity),
            nn.ModuleList(layers),
        )

    def forward(self, image):
        return self.function(self.stem(image), *self.layers)


class SmallUNet(nn.Module):
    """On 64x64 images it has a concatenation of 32x32x32, whose layout a converter cannot guess."""

    def __init__(self, classes=3):
        super().__init__()
        self.stem = nn.Sequential(unit(3, 16, stride=2), unit(16, 16, groups=16))
        self.down = nn.Sequential(unit(16, 24, 1), unit(24, 24, 3, 2, 24, activation=nn.Hardswish))
        self.gate = nn.Sequential(nn.Conv2d(24, 8, 1), nn.ReLU(), nn.Conv2d(8, 24, 1), nn.Hardsigmoid())
        self.project, self.again = unit(24, 16, 1, activation=nn.Identity), unit(16, 16, activation=nn.ReLU6)
        self.up = nn.Sequential(unit(32, 32, groups=32), unit(32, 8, 1), nn.Conv2d(8, classes, 1))

    def forward(self, image):
        skip = self.stem(image)
        deep = self.down(skip)
        deep = self.project(deep * self.gate(deep.mean((2, 3), keepdim=True)))
        joined = torch.cat([F.interpolate(deep + self.again(deep), scale_factor=2), skip], 1)
        return F.interpolate(self.up(joined), scale_factor=2, mode="bilinear")
