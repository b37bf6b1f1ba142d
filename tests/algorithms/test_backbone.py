import os
import subprocess
import sys

import pytest
import timm
import torch
from http_server import serve
from huggingface_hub import constants

from pmdg.errors import PmdgError
from pmdg.models.backbone import Backbone, BackboneSpec, full_backbone_name, is_transformer
from pmdg.models.batch_norm import live_batch_norms
from pmdg.models.featurizer import recorded_outputs


def make(name, image_size=32, **options):
    torch.manual_seed(0)
    return Backbone(BackboneSpec(name, image_size, pretrained=False, **options))


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "test_nfnet"]
)
def test_a_backbone_is_timms_network_on_normalised_images(name):
    backbone, images = make(name, 48).eval(), torch.rand(2, 3, 48, 48)
    mean, std = (torch.tensor(backbone.network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    taps = backbone.taps()
    with recorded_outputs([tap.module for tap in taps]) as maps:
        features = backbone(images)
    assert not backbone.training and features.shape == (2, backbone.num_features)
    assert [each.shape[tap.axis] for each, tap in zip(maps, taps, strict=True)] == [
        tap.channels for tap in taps
    ]
    torch.testing.assert_close(features, backbone.network((images - mean) / std), atol=1e-4, rtol=1e-4)


def test_frozen_batch_norm_stays_frozen_in_training_mode():
    assert live_batch_norms(make("test_resnet"))
    assert not live_batch_norms(make("test_resnet", freeze_bn=True).eval().train())


def test_bfloat16_gradients_are_right_where_a_strided_convolution_meets_one_pixel():
    images = torch.rand(8, 3, 16, 16)

    def gradient(bfloat16):
        backbone = make("test_resnet", 16, freeze_bn=True, bfloat16=bfloat16)
        torch.nn.init.ones_(backbone.network.layer4[0].bn2.weight)
        backbone(images).square().sum().backward()
        return backbone.network.layer4[0].conv1.weight.grad

    exact, rounded = gradient(False), gradient(True)
    assert (rounded - exact).norm() < 0.2 * exact.norm()


def test_an_extra_channel_gets_the_red_filters_unscaled(monkeypatch):
    published = timm.create_model("test_resnet").state_dict()
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", lambda *_, **__: dict(published))
    stem = Backbone(BackboneSpec("test_resnet.r160_in1k", 32), extra_channels=1).network.conv1[0]
    torch.testing.assert_close(stem.weight, published["conv1.0.weight"][:, [0, 1, 2, 0]])


def test_an_image_size_that_patches_do_not_fill_is_pointed_out():
    assert not list(make("vit_tiny_patch16_224", 32).remarks())
    assert "last 8 rows" in next(make("vit_tiny_patch16_224", 40).remarks())


def test_impossible_sizes_are_refused():
    with pytest.raises(PmdgError, match=r"cannot take images of 40 pixels.*divisible"):
        make("test_vit", 40)
    with pytest.raises(PmdgError, match="one image at a time"):
        make("test_resnet", 32)(torch.rand(1, 3, 32, 32))


def test_missing_weights_without_a_connection_get_one_message(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(PmdgError, match="Hugging Face cannot be reached"):
        Backbone(BackboneSpec("test_resnet.r160_in1k", 32))


def test_the_hub_is_asked_under_a_timeout_of_years(tmp_path):
    program = "from pmdg.models.backbone import *; Backbone(BackboneSpec('test_resnet.r160_in1k', 32))"
    with serve() as server:
        hub = {"HF_ENDPOINT": server.url(""), "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        environment = os.environ | hub | {"HF_HUB_ETAG_TIMEOUT": str(10**9)}
        ended = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True
        )
    assert any(request.path.endswith("model.safetensors") for request in server.requests)
    assert "PmdgError" in ended.stderr


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("test_vit maxvit_pico_rw_256 davit_tiny swin_tiny_patch4_window7_224 mobilevit_xxs iformer_s", True),
        ("test_resnet test_convnext resnest14d skresnet18 resnet50_clip convformer_s18", False),
    ],
)
def test_transformers_are_told_by_their_self_attention(names, expected):
    assert [name for name in names.split() if is_transformer(name) != expected] == []


def test_names_are_completed_with_the_tag_of_their_weights():
    assert full_backbone_name("ResNet50.TV_in1k", True) == "resnet50.tv_in1k"
    assert full_backbone_name("test_vit", True) == "test_vit.r160_in1k"
    assert full_backbone_name("test_vit", False) == "test_vit"
    with pytest.raises(PmdgError, match=r"Did you mean resnet50\.tv_in1k"):
        full_backbone_name("resnet50.tv", True)
