"""Trained text models by name, each with its own way to turn texts into inputs."""

from functools import partial
from typing import Any

from pmg_dask.errors import InputError
from pmg_dask.models import hub
from pmg_dask.models.pretrained import Pretrained

_CLASSIFIER = "ForSequenceClassification"


def load_text_model(name: str, own_pooling: bool = True) -> Pretrained:
    """Without `own_pooling`, a sentence-transformers model is only its transformer."""
    import transformers

    with hub.loading(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        may_pool = own_pooling and not hub.has_head(config, _CLASSIFIER)
        if may_pool and hub.file_of(name, "modules.json"):
            return _of_sentence_transformers(name)
        return _of_transformers(name, config)


def _of_sentence_transformers(name: str) -> Pretrained:
    try:
        from sentence_transformers import SentenceTransformer
    except ModuleNotFoundError as error:
        raise InputError(f"{name} needs `pip install 'sentence-transformers>=6'`") from error

    network: Any = SentenceTransformer(
        name, device="cpu", trust_remote_code=False, model_kwargs={"dtype": "float32"}
    )
    prompt = network.prompts.get(network.default_prompt_name)
    steps = ", ".join(type(module).__name__ for module in network)
    return Pretrained(
        network.float().eval(),
        partial(network.preprocess, prompt=prompt),
        None,
        f"{name}, with the modules {steps}",
        _in_words(network.tokenizer, network.max_seq_length)
        + (f", after the prompt {prompt!r}" if prompt else ""),
    )


def _of_transformers(name: str, config: Any) -> Pretrained:
    import transformers

    text = config.get_text_config()
    if not hasattr(text, "vocab_size"):
        raise InputError(f"{name} does not take texts: give it --images, if it takes those")
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    network = hub.with_weights(name, config, _CLASSIFIER)
    if tokenizer.pad_token is None:  # GPT-2 has none, and the mask hides whichever it is
        tokenizer.pad_token = tokenizer.eos_token
    if hub.has_head(config, _CLASSIFIER):
        _agree_on_padding(network.config.get_text_config(), tokenizer)
    elif config.is_encoder_decoder:
        network = network.get_encoder()
    positions = getattr(text, "max_position_embeddings", None) or 0
    longest = min(tokenizer.model_max_length, positions if positions > 0 else 512)
    # A model that takes no mask, such as SigLIP, reads its padding, and was trained on full length.
    padding = "longest" if "attention_mask" in tokenizer.model_input_names else "max_length"
    options = {"padding": padding, "truncation": True, "max_length": longest}
    tokenize = partial(tokenizer, return_tensors="pt", **options)
    return Pretrained(network.eval(), tokenize, None, name, _in_words(tokenizer, longest))


def _agree_on_padding(config: Any, tokenizer: Any) -> None:
    """A decoder's head finds the last real token by the configuration's id, not by the mask."""
    if getattr(config, "pad_token_id", None) not in range(len(tokenizer)):
        config.pad_token_id = tokenizer.pad_token_id
    elif config.pad_token_id != tokenizer.pad_token_id:
        tokenizer.pad_token_id = config.pad_token_id


def _in_words(tokenizer: Any, longest: int) -> str:
    return f"{type(tokenizer).__name__}, cut at {longest:,} tokens"
