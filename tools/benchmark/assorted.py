"""Ten networks from timm and transformers, of kinds that the other workloads do not have."""

from collections.abc import Callable

import torch
import transformers as t
from torch import Tensor, nn
from workloads import LastHiddenState, Workload, padded_tokens


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(*inputs)[0]


def classifier(name: str, batch: int, size: int) -> Workload:
    import timm

    return Workload(timm.create_model(name), (torch.randn(batch, 3, size, size),))


def speech() -> Workload:
    model = t.Wav2Vec2Model(t.Wav2Vec2Config(mask_time_prob=0))
    nn.utils.parametrize.remove_parametrizations(model.encoder.pos_conv_embed.conv, "weight")
    return Workload(LastHiddenState(model), (torch.randn(1, 160000),))


def segformer() -> Workload:
    config = t.SegformerConfig(
        depths=[3, 4, 6, 3],
        hidden_sizes=[64, 128, 320, 512],
        decoder_hidden_size=768,
        num_labels=150,
    )
    model = t.SegformerForSemanticSegmentation(config)
    return Workload(FirstOutput(model), (torch.randn(1, 3, 512, 512),))


def deberta() -> Workload:
    config = t.DebertaV2Config(
        hidden_size=768,
        num_hidden_layers=6,
        num_attention_heads=12,
        intermediate_size=3072,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        position_biased_input=False,
    )
    return Workload(LastHiddenState(t.DebertaV2Model(config)), padded_tokens(8, 256))


def super_resolution() -> Workload:
    config = t.Swin2SRConfig(embed_dim=60, depths=[4] * 2, num_heads=[6] * 2)
    model = t.Swin2SRForImageSuperResolution(config)
    return Workload(FirstOutput(model), (torch.rand(1, 3, 128, 128),))


def t5_encoder() -> Workload:
    config = t.T5Config(d_ff=1024, num_layers=8, num_heads=6, feed_forward_proj="gated-gelu")
    return Workload(LastHiddenState(t.T5EncoderModel(config)), padded_tokens(8, 512))


ASSORTED: dict[str, Callable[[], Workload]] = {
    "regnet-b16": lambda: classifier("regnety_040", 16, 224),
    "maxvit-b8": lambda: classifier("maxvit_pico_rw_256", 8, 256),
    "mobilevit-b8": lambda: classifier("mobilevit_s", 8, 256),
    "hrnet-b8": lambda: classifier("hrnet_w18_small_v2", 8, 224),
    "levit-b32": lambda: classifier("levit_256", 32, 224),
    "wav2vec2-b1": speech,
    "segformer-b1": segformer,
    "deberta-b8": deberta,
    "swin2sr-b1": super_resolution,
    "t5-encoder-b8": t5_encoder,
}
