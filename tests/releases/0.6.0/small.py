"""The model of the stored sweeps: 3,400 parameters in four blocks."""

from torch import nn


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs, 1e-5, 0.6), nn.ReLU())


class Network(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.stem = block(3, 8)
        self.blocks = nn.Sequential(block(8, 12), block(12, 20))
        self.fc = nn.Linear(20, classes)

    def forward(self, images):
        return self.fc(self.blocks(self.stem(images)).mean((2, 3)))


def network(config, num_classes):
    return Network(num_classes)
