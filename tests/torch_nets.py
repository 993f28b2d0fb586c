"""Small PyTorch networks for the tests of importing, quantising and exporting."""

import torch
from torch import nn
from torch.nn import functional as F


def settled(build, images):
    """A network in eval mode whose batch norm has seen `images`, without which the signal fades."""
    torch.manual_seed(0)
    net = build().train()
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.GroupNorm):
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


def images(height, width):
    return torch.randint(256, (4, 3, height, width), generator=torch.Generator().manual_seed(0)) / 255


def then(*layers):
    return lambda: Formula(lambda x, rest: rest(x), nn.Sequential(*(layer() for layer in layers)))


def formula(function, *layers):
    return lambda: Formula(function, *(layer() for layer in layers))


def up(*arguments, **options):
    return then(lambda: nn.ConvTranspose2d(8, 4, *arguments, **options), lambda: nn.BatchNorm2d(4), nn.ReLU)


def spatial_gate(x, conv):
    return x * conv(torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)).sigmoid()


def eca(shape):
    return lambda x, conv: (
        x * conv(x.mean((2, 3)).view(len(x), *shape)).sigmoid().view(-1, 8, 1, 1).expand_as(x)
    )


def gelan(x, first, second):
    parts = list(x.chunk(2, 1))
    return second(torch.cat([*parts, first(parts[1])], 1))


LAYERS = {
    "strided": then(lambda: unit(8, 8, 3, 2), lambda: unit(8, 16, 1, 2), lambda: unit(16, 16, 5, 2, 16)),
    "dilated": then(lambda: unit(8, 8, dilation=2), lambda: unit(8, 16, groups=8, dilation=3)),
    "grouped": then(lambda: unit(8, 8, groups=2), lambda: nn.Conv2d(8, 4, (2, 3), padding="same")),
    "ghost": formula(lambda x, cheap: torch.cat([x, cheap(x)], 1)[:, :13], lambda: unit(8, 8, groups=8)),
    "gelan": formula(gelan, lambda: unit(4, 4, activation=nn.SiLU), lambda: unit(12, 8, 1)),
    "max pools": then(lambda: nn.MaxPool2d(3, 2, 1), lambda: nn.MaxPool2d(2, ceil_mode=True)),
    "average pools": then(
        lambda: nn.AvgPool2d(3, 1, 1), lambda: nn.AvgPool2d(3, 1, 1, count_include_pad=False)
    ),
    "adaptive pools": formula(lambda x: F.adaptive_avg_pool2d(x, 2) + F.adaptive_max_pool2d(x, 1)),
    "linear gate": formula(
        lambda x, fc: x * F.hardsigmoid(fc(F.adaptive_avg_pool2d(x, 1).flatten(1)))[..., None, None],
        lambda: nn.Linear(8, 8),
    ),
    "linear over pixels": formula(
        lambda x, fc: fc(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), lambda: nn.Linear(8, 5)
    ),
    "eca 1d": formula(eca((1, 8)), lambda: nn.Conv1d(1, 1, 3, padding=1, bias=False)),
    "eca 2d": formula(eca((1, 1, 8)), lambda: nn.Conv2d(1, 1, (1, 3), padding=(0, 1))),
    "spatial gate": formula(spatial_gate, lambda: nn.Conv2d(2, 1, 7, padding=3)),
    "maxima": formula(lambda x: x * x.amax((2, 3), keepdim=True).sigmoid() + x.max(1, keepdim=True)[0]),
    "nearest": formula(
        lambda x: F.interpolate(F.interpolate(x, (17, 23)), scale_factor=2, mode="nearest-exact")
    ),
    "bilinear": formula(lambda x: F.interpolate(x, (17, 23), mode="bilinear")),
    "aligned corners": then(lambda: nn.UpsamplingBilinear2d(scale_factor=2)),
    "transposed 2": up(2, 2),
    "transposed 3": up(3, 2, 1, 1),
    "transposed 4": up(4, 2, 1, groups=2),
    "pixel shuffle": then(lambda: nn.PixelShuffle(2)),
    "norm after activation": then(
        nn.ReLU, lambda: nn.BatchNorm2d(8), lambda: unit(8, 8), lambda: nn.BatchNorm2d(8)
    ),
    "group norm": then(lambda: nn.GroupNorm(4, 8), nn.ReLU, lambda: unit(8, 6), lambda: nn.GroupNorm(1, 6)),
    "instance norm": then(lambda: nn.InstanceNorm2d(8), nn.ReLU, lambda: nn.InstanceNorm2d(8, affine=True)),
    "activations": then(nn.LeakyReLU, lambda: nn.PReLU(8), nn.Hardswish, nn.ReLU6, nn.Tanh, nn.Hardtanh),
    "constants": formula(
        lambda x: (1 - x / 3) * torch.arange(8.0).view(8, 1, 1) - x + torch.linspace(0, 1, 14)
    ),
    "sigmoid beside logits": formula(lambda x: torch.cat([x.sigmoid(), x, x], 1)),
    "softmax": formula(lambda x: x.softmax(1)),
    "one squeezed channel": formula(lambda x: x[:, 0]),
    "pad and stride": formula(lambda x: F.pad(x, (1, 2, -1, 0))[..., ::2, 1::2]),
    "spelt-out hard swish": formula(lambda x: x * F.relu6(x + 3) / 6),
    "sum of a stack": formula(lambda x: torch.stack([x, x.relu(), x.tanh()]).sum(0)),
    "twelve branches": formula(lambda x: torch.cat([x[:, at % 8, None] for at in range(12)], 1)),
}
