"""Features for a frozen backbone: what the network pools, and where in the image things lie.

Pooled features hardly tell an image from its mirror image, or `b` from `q`. The patches of a middle block
still do, and cost nothing, as they are computed anyway.
"""

from typing import Any, cast

import torch
from timm.models import VisionTransformer
from torch import Tensor
from torch.nn.functional import layer_norm, normalize

# Of the pooled features' length. A larger share helps with letters, and harms where position is incidental.
_LAYOUT_SHARE = 0.5


def of_unit_size(features: Tensor) -> Tensor:
    """Each row scaled so that the root mean square of its entries is 1."""
    return normalize(features.float()) * features.shape[1] ** 0.5


def features_and_layout(network: VisionTransformer, images: Tensor) -> Tensor:
    """N×3F: the pooled features, then each channel's horizontal and vertical first moment."""
    middle = (len(network.blocks) - 1) // 2
    tokens, (maps,) = cast(Any, network).forward_intermediates(images, indices=[middle])
    pooled = of_unit_size(network.forward_head(tokens))
    patches = layer_norm(maps.float().permute(0, 2, 3, 1), maps.shape[1:2])
    moments = []
    for profile in (patches.mean(1), patches.mean(2)):
        places = torch.linspace(-1, 1, profile.shape[1]).to(profile)
        moments.append((profile * places[:, None]).mean(1))
    layout = normalize(torch.cat(moments, 1)) * (_LAYOUT_SHARE * pooled.shape[1] ** 0.5)
    return torch.cat([pooled, layout], 1)
