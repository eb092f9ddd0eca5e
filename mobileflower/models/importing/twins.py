"""Telling apart architectures that have the same keys and shapes.

timm's `tf_` networks differ from their namesakes only in padding and BatchNorm's epsilon, which no
state dict records, and the wrong one changes up to half of the answers. But fine-tuning barely
moves the first layer, so the signs of its weights show which published network a checkpoint grew
from.
"""

import numpy as np

from mobileflower.models.importing.files.checkpoints import Weights
from mobileflower.models.importing.parts import stem_key

# `stem_signs` of the weights that timm gives for `pretrained=True`, and of torchvision's first.
_PUBLISHED = {
    "efficientnet_b0": 0xB2E3F2DA381C5FD2539CFBCA6F7D4A6DE49327E41817D4A9791E67121FF7F8C0,
    "mobilenetv3_large_100": 0xCF7954022084FC09B95A7DFE800F6BCDCC797EAD03F58150FFBD9AC05C1F6C1E,
    "mobilenetv3_small_100": 0xFC1FFC204EC4EEDDFFFFF39EB3960000CE7BA152F56AA7B15EBDC63B07DFB81F,
    "resnet50": 0xE7AD0037F320803BF60CF9A15D32B88D9AF10909F361C3BCDF5D68811B6A404E,
    "resnet50.tv_in1k": 0xDBA616DFC116DF3956708CA502AF8925167C68A8F89E22D70FAAB4BF913D97F6,
}
# Unrelated weights agree on half of the signs.
_RELATED = 0.8
_SIGNS = 256


def likeliest(twins: list[str], weights: Weights) -> list[str]:
    """One of `twins`, if the weights say which, or else all of them."""
    variances = [tensor for key, tensor in weights.items() if key.endswith("running_var")]
    if variances and all((tensor == 1).all() for tensor in variances):
        # Never trained, so there is nothing to get wrong.
        return twins[:1]
    for name, published in _PUBLISHED.items():
        if (arch := f"timm:{name.partition('.')[0]}") in twins:
            differing = (stem_signs(weights) ^ published).bit_count()
            if 1 - differing / _SIGNS >= _RELATED:
                return [arch]
    return twins


def stem_signs(weights: Weights) -> int:
    stem = weights[stem_key(weights)]
    stem = stem.expand(-1, 3, -1, -1) if stem.shape[1] == 1 else stem
    # A few from every filter, so that no one filter decides.
    chosen = np.linspace(0, stem.numel() - 1, _SIGNS).astype(int)
    return int.from_bytes(np.packbits((stem.flatten() > 0).numpy()[chosen]).tobytes())
