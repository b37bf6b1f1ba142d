"""SigLIP's two towers (Zhai et al. 2023; Tschannen et al. 2025), read from their files on Hugging Face.

Both are plain transformers, so timm's blocks run them. The image tower becomes an ordinary timm ViT, and a
stored model needs neither these files nor the text tower.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import safe_open
from timm.layers import GELUTanh
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from pmdg.errors import PmdgError
from pmdg.progress import say


@dataclass(frozen=True)
class Release:
    architecture: str
    """timm's name of the image tower."""
    gigabytes: float


RELEASES = {"google/siglip2-base-patch16-224": Release("vit_base_patch16_siglip_224", 1.5)}

_WEIGHTS_FILE = "model.safetensors"
_HEAD_WIDTH = 64
_PADDING_TOKEN = 0
_BLOCK_PARTS = {
    "norm1": "layer_norm1",
    "attn.proj": "self_attn.out_proj",
    "norm2": "layer_norm2",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}
_IMAGE_TOWER_PARTS = {
    "patch_embed.proj": "embeddings.patch_embedding",
    "norm": "post_layernorm",
    "attn_pool.proj": "head.attention.out_proj",
    "attn_pool.norm": "head.layernorm",
    "attn_pool.mlp.fc1": "head.mlp.fc1",
    "attn_pool.mlp.fc2": "head.mlp.fc2",
}


def image_tower_weights(name: str) -> dict[str, Tensor]:
    """The image tower's weights, under timm's names."""
    with safe_open(_download(name, _WEIGHTS_FILE), "pt") as file:
        weights = {f"blocks.{key}": value for key, value in _block_weights(file, "vision_model")}
        weights["pos_embed"] = file.get_tensor("vision_model.embeddings.position_embedding.weight")[None]
        weights["attn_pool.latent"] = file.get_tensor("vision_model.head.probe")
        for kind in ("weight", "bias"):
            for ours, theirs in _IMAGE_TOWER_PARTS.items():
                weights[f"{ours}.{kind}"] = file.get_tensor(f"vision_model.{theirs}.{kind}")
            query, key, value = file.get_tensor(f"vision_model.head.attention.in_proj_{kind}").chunk(3)
            weights[f"attn_pool.q.{kind}"], weights[f"attn_pool.kv.{kind}"] = query, torch.cat([key, value])
    return weights


class TextTower(nn.Module):
    """Maps sentences into the image tower's feature space."""

    positions: Tensor

    def __init__(self, name: str) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        self._path = _download(name, _WEIGHTS_FILE)
        with safe_open(self._path, "pt") as file:
            weights = {f"blocks.{key}": value for key, value in _block_weights(file, "text_model")}
            for ours, theirs in (("norm", "final_layer_norm"), ("head", "head")):
                for kind in ("weight", "bias"):
                    weights[f"{ours}.{kind}"] = file.get_tensor(f"text_model.{theirs}.{kind}")
            positions = file.get_tensor("text_model.embeddings.position_embedding.weight")
        length, width = positions.shape
        depth = sum(key.endswith("norm1.bias") for key in weights)
        with torch.device("meta"):
            self.blocks = nn.Sequential(*(_text_block(width) for _ in range(depth)))
            self.norm, self.head = _LayerNorm(width), nn.Linear(width, len(weights["head.bias"]))
        self.load_state_dict(weights, assign=True)
        self.register_buffer("positions", positions)

        self._tokenizer = Tokenizer.from_file(str(_download(name, "tokenizer.json")))
        self._tokenizer.enable_truncation(length)
        self._tokenizer.enable_padding(length=length, pad_id=_PADDING_TOKEN)

    def forward(self, sentences: Sequence[str]) -> Tensor:
        # SigLIP was trained on lower case, padded to full length, and reads the last position.
        encoded = self._tokenizer.encode_batch([sentence.lower() for sentence in sentences])
        used, tokens = torch.tensor([each.ids for each in encoded]).unique(return_inverse=True)
        with safe_open(
            self._path, "pt"
        ) as file:  # The table is half of the file, so read only its used rows.
            table = file.get_slice("text_model.embeddings.token_embedding.weight")
            rows = torch.cat([table[token : token + 1] for token in used.tolist()])
        return self.head(self.norm(self.blocks(rows[tokens].to(self.positions) + self.positions)[:, -1]))


class _LayerNorm(nn.LayerNorm):
    def __init__(self, width: int, **options: Any) -> None:
        super().__init__(width, eps=1e-6, **options)


def _text_block(width: int) -> nn.Module:
    return Block(width, width // _HEAD_WIDTH, qkv_bias=True, act_layer=GELUTanh, norm_layer=_LayerNorm)


def _block_weights(file: Any, tower: str) -> Iterator[tuple[str, Tensor]]:
    pattern = re.compile(rf"({tower}\.encoder\.layers\.(\d+))\.layer_norm1\.(\w+)")
    for match in filter(None, map(pattern.fullmatch, file.keys())):
        layer, number, kind = match.groups()
        for ours, theirs in _BLOCK_PARTS.items():
            yield f"{number}.{ours}.{kind}", file.get_tensor(f"{layer}.{theirs}.{kind}")
        projections = [file.get_tensor(f"{layer}.self_attn.{part}_proj.{kind}") for part in "qkv"]
        yield f"{number}.attn.qkv.{kind}", torch.cat(projections)


def _download(name: str, file: str) -> Path:
    if name not in RELEASES:  # The name may come from a model file, which must not choose what is downloaded.
        raise PmdgError(f"This pmdg does not know the text tower {name}. Add --no-class-names.")
    cached = try_to_load_from_cache(name, file)
    if isinstance(cached, str):
        return Path(cached)
    if file == _WEIGHTS_FILE:
        say(f"Downloading {name} from Hugging Face, once: {RELEASES[name].gigabytes} GB, under Apache 2.0.")
    return Path(hf_hub_download(name, file))
