"""Two other networks that double a scan within its slices, as their users would run them.

    python benchmarks/peers.py unet|rlfn INPUT OUTPUT SLICE_AXIS

Their weights are random, so only their time and memory mean anything. `rlfn` needs PyTorch and
nibabel, and not this package.
"""

import sys

import nibabel as nib
import numpy as np


def unet(slices: np.ndarray) -> np.ndarray:
    """The paper's U-Net on zero-filled slices, through Keras `predict`."""
    import keras

    from mrisr_tf.acquisition import forward_model
    from mrisr_tf.models import build_paper_unet

    count, rows, columns = slices.shape
    filled = abs(forward_model.resize_kspace(slices, (count, 2 * rows, 2 * columns)))
    padded = np.pad(filled, [(0, 0), (0, -2 * rows % 8), (0, -2 * columns % 8)])
    network = build_paper_unet()
    model = keras.Model(network.input["image"], network.output)
    predicted = model.predict(padded[..., None], batch_size=4, verbose=0)
    # Untrained, it returns a constant, which gzip would pack unfairly fast.
    return filled + predicted[:, : 2 * rows, : 2 * columns, 0]


def rlfn(slices: np.ndarray, width: int = 52, blocks: int = 6, attention: int = 16) -> np.ndarray:
    """The Residual Local Feature Network of Kong et al. (2022), with one channel."""
    import torch
    from torch import nn
    from torch.nn import functional

    def convolution(before: int, after: int, size: int) -> nn.Conv2d:
        return nn.Conv2d(before, after, size, padding=size // 2)

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            steps = [(convolution(width, width, 3), nn.LeakyReLU(0.05, True)) for _ in range(3)]
            self.local = nn.Sequential(*(layer for step in steps for layer in step))
            self.mix = convolution(width, width, 1)
            self.narrow = convolution(width, attention, 1)
            self.coarse = nn.Sequential(
                nn.Conv2d(attention, attention, 3, stride=2),
                nn.MaxPool2d(7, 3),
                convolution(attention, attention, 3),
            )
            self.fine = convolution(attention, attention, 1)
            self.widen = convolution(attention, width, 1)

        def forward(self, features: torch.Tensor) -> torch.Tensor:
            features = self.mix(self.local(features) + features)
            narrow = self.narrow(features)
            coarse = functional.interpolate(self.coarse(narrow), narrow.shape[2:], mode="bilinear")
            return features * torch.sigmoid(self.widen(coarse + self.fine(narrow)))

    stem = convolution(1, width, 3)
    body = nn.Sequential(*(Block() for _ in range(blocks)), convolution(width, width, 3))
    head = nn.Sequential(convolution(width, 4, 3), nn.PixelShuffle(2))
    for part in (stem, body, head):
        part.to(memory_format=torch.channels_last)  # oneDNN's fastest layout.
    results = []
    with torch.inference_mode():
        for batch in torch.from_numpy(np.ascontiguousarray(slices[:, None])).split(1):
            features = stem(batch)
            results.append(head(body(features) + features)[:, 0].numpy())
    return np.concatenate(results)


def main(name: str, source: str, target: str, slice_axis: str) -> None:
    image, axis = nib.load(source), int(slice_axis)
    slices = np.moveaxis(image.get_fdata(dtype=np.float32), axis, 0)
    sharp = {"unet": unet, "rlfn": rlfn}[name](slices / slices.max()) * slices.max()
    steps = [1 if other in (axis, 3) else 0.5 for other in range(4)]
    nib.save(nib.Nifti1Image(np.moveaxis(sharp, 0, axis), image.affine * steps), target)


if __name__ == "__main__":
    main(*sys.argv[1:])
