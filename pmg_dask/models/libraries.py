"""What timm, transformers and sentence-transformers say about their own models."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pmg_dask.errors import InputError
from pmg_dask.models.batches import Inputs, Key
from pmg_dask.models.sites import replaced

LOGITS, TOKENS, POOLED = ("logits",), ("last_hidden_state",), ("pooler_output",)
PROJECTED = [("sentence_embedding",), ("image_embeds",), ("text_embeds",), ("audio_embeds",)]


def _is_instance(module: nn.Module, library: str, kind: str) -> bool:
    """Without importing the library, which takes seconds."""
    return library in sys.modules and isinstance(module, getattr(sys.modules[library], kind))


def is_transformers(module: nn.Module) -> bool:
    return _is_instance(module, "transformers.modeling_utils", "PreTrainedModel")


def is_bare_transformer(module: nn.Module) -> bool:
    """One with no head for a task, as BertForSequenceClassification has."""
    is_own = is_transformers(module) and is_defined_in("transformers", module)
    return is_own and not re.search("For[A-Z]|LMHead", type(module).__name__)


def is_defined_in(library: str, module: nn.Module) -> bool:
    """A user's subclass is not: it may have added a head."""
    return type(module).__module__.partition(".")[0] == library


def has_timm_classifier(model: Any) -> bool:
    try:
        heads = model.get_classifier()
    except AttributeError:  # some look inside a head that is not there
        return model.num_classes > 0
    heads = heads if isinstance(heads, tuple) else [heads]
    return any(head is not None and head.state_dict() for head in heads)


def is_timm(module: nn.Module) -> bool:
    return all(hasattr(type(module), name) for name in ("forward_head", "get_classifier"))


def has_towers(module: nn.Module) -> bool:
    """Whether it is CLIP or one of its kin."""
    return hasattr(module, "get_image_features") and hasattr(module, "get_text_features")


def takes_text(inputs: Inputs) -> bool:
    return not any(x.is_floating_point() and x.ndim > 3 for x in inputs.tensors.values())


def run(network: Any, inputs: Inputs) -> Any:
    """Call a network in the way that its library gives features."""
    if _is_instance(network, "sentence_transformers", "SentenceTransformer"):
        return network(dict(inputs.given))
    if not is_transformers(network):
        return inputs.passed_to(network)
    with ExitStack() as stack:
        if has_towers(network):
            stack.enter_context(replaced(network, "forward", _tower(network, inputs)))
        if not network.config.return_dict:  # a tuple does not say what its tensors are
            network.config.return_dict = True
            stack.callback(setattr, network.config, "return_dict", False)
        return inputs.passed_to(network)


def _tower(network: Any, inputs: Inputs) -> Any:
    if isinstance(inputs.given, Mapping) and {"input_ids", "pixel_values"} <= inputs.given.keys():
        raise InputError(f"{type(network).__name__} embeds images or texts: give it one of the two")
    has_pixels = any(x.is_floating_point() and x.ndim > 2 for x in inputs.tensors.values())
    return network.get_image_features if has_pixels else network.get_text_features


def features_key(model: nn.Module, keys: Collection[Key], inputs: Inputs) -> Key | None:
    """Which of a result's tensors is the embedding, if their names tell."""
    preferred = [*PROJECTED, POOLED, TOKENS]
    pooler = getattr(model, "pooler", None)
    if isinstance(pooler, nn.Module) and (takes_text(inputs) or _is_untrained(pooler, model)):
        preferred = [*PROJECTED, TOKENS, POOLED]  # BERT's pooler is made for another task
    return next((key for key in preferred if key in keys), None)


def _is_untrained(part: nn.Module, model: nn.Module) -> bool:
    """transformers starts biases at zero, also in a part that a checkpoint had no weights for."""

    def biases(module: nn.Module) -> list[bool]:
        linear = [each for each in module.modules() if isinstance(each, nn.Linear)]
        return [bool(each.bias.any()) for each in linear if each.bias is not None]

    return biases(part) == [False] and any(biases(model))


def has_class_token(model: nn.Module) -> bool:
    names = (name.rpartition(".")[2] for name, _ in model.named_parameters())
    return any(name in ("cls_token", "class_embedding") for name in names)


def own_classes(network: nn.Module) -> list[str] | None:
    """The names in a transformers model's configuration, unless they are placeholders."""
    names = getattr(getattr(network, "config", None), "id2label", None)
    return None if not names or names[0] == "LABEL_0" else [names[i] for i in sorted(names)]


@contextmanager
def unmasked(network: nn.Module) -> Iterator[None]:
    """Let a masked autoencoder see every patch, in order. It hides them even in eval mode."""
    with ExitStack() as stack:
        for module in network.modules():
            config = getattr(module, "config", None)
            if hasattr(module, "random_masking") and hasattr(config, "mask_ratio"):
                stack.enter_context(replaced(config, "mask_ratio", 0.0))
                in_order = partial(_in_order, module.random_masking)
                stack.enter_context(replaced(module, "random_masking", in_order))
        yield


def _in_order(random_masking: Any, patches: Tensor, noise: Tensor | None = None) -> Any:
    """The patches are sorted by their noise."""
    rising = torch.arange(patches.shape[1], device=patches.device)
    return random_masking(patches, rising.expand(len(patches), -1))
