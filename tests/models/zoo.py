"""Small models with random weights, each with inputs and its library's own features of them."""

import timm
import torch
import transformers

CLASSES = 5
LABELS = [0, 1, 0, 1]
LENGTHS = torch.tensor([7, 3, 9, 5])
PAD, END = 1, 2


def same(found, expected):
    """Within rounding, and far closer than two samples are to each other."""
    if expected is None or tuple(found.shape) != tuple(expected.shape):
        return False
    error, spread = (torch.as_tensor(found) - expected).abs().max(), expected.std(0).max()
    return error <= 1e-5 * expected.abs().max() and error < 0.1 * spread


@torch.no_grad()
def shaken(network):
    """In eval mode, with no weights left at zero, where they would hide a mistake."""
    torch.manual_seed(0)
    for weight in network.parameters():
        if weight.abs().max() < 1e-3:
            weight.normal_(std=0.1)
    return network.eval()


@torch.no_grad()
def calibrated(network, x):
    """With these images' statistics, as otherwise a deep network gives them all one embedding."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
    if any(module.training for module in network.modules()):
        network(x)
    return network.eval()


def images(size):
    torch.manual_seed(1)
    return torch.randn(4, 3, size, size) + 2 * torch.randn(4, 3, 1, 1)


def texts(side="right"):
    tokens = torch.randint(3, 50, (4, 9), generator=torch.Generator().manual_seed(2))
    tokens[range(4), LENGTHS - 1] = END
    mask = torch.arange(9) < LENGTHS[:, None]
    batch = {"input_ids": tokens.masked_fill(~mask, PAD), "attention_mask": mask.long()}
    if side == "left":
        for x in batch.values():
            for row, length in zip(x, LENGTHS.tolist(), strict=True):
                row.copy_(row.roll(9 - length))
    return batch


@torch.no_grad()
def of_timm(name, num_classes=CLASSES, pixels=None, **options):
    network = shaken(timm.create_model(name, num_classes=num_classes, **options))
    x = images(pixels or options.get("img_size") or network.pretrained_cfg["input_size"][-1])
    features = calibrated(network, x).forward_head(network.forward_features(x), pre_logits=True)
    return network, x, features if num_classes else network(x)


_SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
TEXT = _SIZES | {"vocab_size": 50, "pad_token_id": PAD, "eos_token_id": END, "bos_token_id": 0}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
VISION = _SIZES | {"image_size": 32, "patch_size": 8}
_TOWERS = {"text_config": TEXT, "vision_config": VISION, "projection_dim": 12}
_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2, "embedding_size": 8}
_SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2}
_T5 = TEXT | {"d_ff": 24, "d_kv": 8, "num_decoder_layers": 1, "decoder_start_token_id": PAD}
_BART = TEXT | {"decoder_layers": 1, "decoder_attention_heads": 2}
_XLNET = {"vocab_size": 50, "d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 24}


def _head_input(head):
    """What the named last layer is given. For a decoder, that is at the last token."""

    def features(network, inputs):
        seen = []
        with network.get_submodule(head).register_forward_pre_hook(lambda _, x: seen.append(x[0])):
            network(**inputs)
        return seen[0][:, -1] if seen[0].ndim == 3 else seen[0]

    return features


def _named(key):
    return lambda network, inputs: network(**inputs)[key]


def _mean(network, inputs):
    return network.base_model(**inputs).last_hidden_state.mean(1)


def _class_token(network, inputs):
    if hasattr(network.config, "mask_ratio"):
        config = type(network.config).from_dict(network.config.to_dict() | {"mask_ratio": 0.0})
        weights, network = network.state_dict(), type(network)(config).eval()
        network.load_state_dict(weights)
    return network.base_model(**inputs).last_hidden_state[:, 0]


def _both_tokens(network, inputs):
    return network.base_model(**inputs).last_hidden_state[:, :2].flatten(1)


def _tower(network, inputs):
    features = network.get_text_features if "input_ids" in inputs else network.get_image_features
    return features(**inputs).pooler_output


def _each(families, task, sizes, features):
    return {family + task: (sizes, features) for family in families.split()}


_SEQUENCES, _IMAGES = "ForSequenceClassification", "ForImageClassification"
_CLASSIFIER, _POOLED = _head_input("classifier"), _named("pooler_output")
_OUT_PROJ = _head_input("classifier.out_proj")
TRANSFORMERS = {
    **_each("Bert DistilBert Albert DebertaV2 ModernBert", _SEQUENCES, TEXT, _CLASSIFIER),
    **_each("Roberta XLMRoberta Electra MPNet", _SEQUENCES, TEXT, _OUT_PROJ),
    **_each("GPT2 OPT GPTNeoX Bloom", _SEQUENCES, TEXT, _head_input("score")),
    **_each("Llama Mistral Qwen2 Qwen3 Gemma2 Phi3", _SEQUENCES, DECODER, _head_input("score")),
    **_each("Bart", _SEQUENCES, _BART, _head_input("classification_head.out_proj")),
    **_each("T5", _SEQUENCES, _T5, _head_input("classification_head.out_proj")),
    **_each("XLNet", _SEQUENCES, _XLNET, _head_input("logits_proj")),
    **_each("Bert DistilBert Roberta MPNet DebertaV2 ModernBert GPT2", "Model", TEXT, _mean),
    **_each("LlamaModel LlamaForCausalLM", "", DECODER, _mean),
    **_each("BertForMaskedLM BertForTokenClassification GPT2LMHeadModel", "", TEXT, _mean),
    **_each("T5EncoderModel", "", _T5, _mean),
    **_each("ViT DeiT Beit Dinov2 Dinov2WithRegisters ViTMSN", _IMAGES, VISION, _CLASSIFIER),
    **_each("Swin Swinv2", _IMAGES, _SWIN, _CLASSIFIER),
    **_each("ConvNext ConvNextV2", _IMAGES, _STAGES, _CLASSIFIER),
    **_each("MobileNetV2 MobileViT Segformer", _IMAGES, {}, _CLASSIFIER),
    **_each("ResNet", _IMAGES, _STAGES, _head_input("classifier.1")),
    **_each("CLIP Siglip", _IMAGES, _TOWERS, _CLASSIFIER),
    **_each("DeiT", _IMAGES + "WithTeacher", VISION, _both_tokens),
    **_each("ViT Beit Dinov2 CLIPVision SiglipVision", "Model", VISION, _POOLED),
    **_each("Swin", "Model", _SWIN, _POOLED),
    **_each("ConvNext ResNet", "Model", _STAGES, _POOLED),
    **_each("ViTMAEModel ViTMSNModel ViTForMaskedImageModeling", "", VISION, _class_token),
    **_each("ViTMAEForPreTraining", "", VISION | {"decoder_num_hidden_layers": 1}, _class_token),
    **_each("CLIPModel CLIPModel:text SiglipModel", "", _TOWERS, _tower),
    **_each("CLIPTextModel", "", TEXT, _POOLED),
    **_each("CLIPTextModelWithProjection", "", TEXT, _named("text_embeds")),
    **_each("CLIPVisionModelWithProjection", "", VISION, _named("image_embeds")),
}


def built(name, **options):
    kind = getattr(transformers, name.partition(":")[0])
    torch.manual_seed(0)
    return shaken(kind(kind.config_class(**TRANSFORMERS[name][0], num_labels=CLASSES), **options))


@torch.no_grad()
def of_transformers(name, side="right"):
    """A text's features are those that it has alone, without padding."""
    network, (sizes, features) = built(name), TRANSFORMERS[name]
    if "vocab_size" not in sizes and not name.endswith(":text"):
        inputs = {"pixel_values": images(32)}
        return network, inputs, features(calibrated(network, images(32)), inputs).flatten(1)
    rows = zip(texts()["input_ids"], LENGTHS, strict=True)
    alone = [features(network, {"input_ids": row[None, :length]}) for row, length in rows]
    return network, texts(side), torch.cat(alone)
