"""SCDA's descriptor against plain pooled VGG-16 features, from one pass over the photos.

    python benchmarks/scda.py DATA

Each gets the head that `mobileflower train --arch scda` fits, on DATA's own splits.
"""

import argparse

import torch
from torch import nn

from mobileflower.models.architectures import scda
from mobileflower.training.distilling.teacher import labels_of
from mobileflower.training.features import frozen_features
from mobileflower.training.hardware import best_hardware
from mobileflower.training.lessons.head import Examples, fit_head, refit_head
from mobileflower.training.partition import partition
from mobileflower.training.plan import make_plan
from mobileflower.training.recipes import HEAD

COLUMNS = {
    "SCDA": slice(0, 2048),
    "the same pooling, no mask": slice(2048, 4096),
    "pool5, averaged": slice(2048, 2560),
}


class MaskedAndPlain(nn.Module):
    def __init__(self, network: scda.Scda) -> None:
        super().__init__()
        self.network, self.head = network, nn.Linear(4096, 1)

    def forward(self, photos: torch.Tensor) -> torch.Tensor:
        relu5_2, pool5 = self.network.maps(photos)
        plain = [scda.pooled(maps, torch.ones_like(maps[:, 0])) for maps in (pool5, relu5_2)]
        return self.head(torch.cat([scda.descriptor(relu5_2, pool5), plain[0], plain[1] / 2], 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parts = partition(parser.parse_args().data, None, 0, None)
    model = make_plan("scda").student(parts.classes, 0)
    both = MaskedAndPlain(model.module)
    sets = parts.train, parts.validation, parts.held_out
    with best_hardware() as hardware:
        rows = [frozen_features(both, model.preprocessing, s.photos, hardware, True) for s in sets]
    print(parts.counts())
    for name, columns in COLUMNS.items():
        train, validation, test = (
            Examples(features[:, columns], labels_of(photos))
            for features, photos in zip(rows, sets, strict=True)
        )
        head = nn.Linear(train.features.shape[1], len(parts.classes))
        history = fit_head(head, train, validation, HEAD, 0)
        refit_head(head, train + validation, history, HEAD, 0)
        print(f"{name}: {(head(test.features).argmax(1) == test.labels).float().mean():.1%}")


if __name__ == "__main__":
    main()
