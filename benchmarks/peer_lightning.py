"""A peer: PyTorch Lightning, with its logger, checkpoints and progress bar off.

python benchmarks/peer_lightning.py WORKLOAD DATA.npz
"""

import itertools
import json
import sys
import time

import lightning
import numpy as np
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset
from workloads import WORKLOADS, Workload


class Classifier(lightning.LightningModule):
    def __init__(self, workload: Workload, side: int) -> None:
        super().__init__()
        layers, width = [], side * side
        if workload.model == "cnn":
            for channels in itertools.pairwise([1, 16, 32]):
                layers += [nn.Conv2d(*channels, 3, padding=1), nn.ReLU(True), nn.MaxPool2d(2)]
            width = 32 * (side // 4) ** 2
        layers.append(nn.Flatten())
        for sizes in itertools.pairwise([width, *workload.hidden, 10]):
            layers += [nn.Linear(*sizes), nn.ReLU(True)]
        self.network = nn.Sequential(*layers[:-1]).to(memory_format=torch.channels_last)
        self.marks: list[tuple[float, int]] = []

    def forward(self, x):
        return self.network(x.permute(0, 3, 1, 2))

    def training_step(self, batch, _):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-3, eps=1e-7, fused=True)

    def on_train_epoch_end(self):
        self.marks.append((time.perf_counter(), self.global_step))


def main() -> None:
    workload = WORKLOADS[sys.argv[1]]
    data = {name: torch.from_numpy(array) for name, array in np.load(sys.argv[2]).items()}
    torch.manual_seed(0)
    train = TensorDataset(data["x_train"], data["y_train"])
    # A whole batch is gathered at once, which is far quicker than collating its examples.
    batches = BatchSampler(RandomSampler(train), workload.batch_size, drop_last=False)
    model = Classifier(workload, data["x_train"].shape[1])
    lightning.Trainer(
        accelerator="cpu", max_epochs=workload.epochs, gradient_clip_val=1.0, barebones=True
    ).fit(model, DataLoader(train, batch_size=None, sampler=batches))
    (start, first), (end, last) = model.marks[0], model.marks[-1]
    with torch.no_grad():
        chosen = torch.cat([model(part).argmax(1) for part in data["x_val"].split(1024)])
    accuracy = float((chosen == data["y_val"]).float().mean())
    print(json.dumps({"step": (end - start) / (last - first), "accuracy": accuracy}))


if __name__ == "__main__":
    main()
