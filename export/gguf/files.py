"""A model of Idefics3's architecture as llama.cpp's two files: the language half, and the vision tower."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np

_BLOCK = 32  # values that share a scale in Q8_0
_LINE_BREAKS = "ĊĊ"  # "\n\n" in byte-level BPE

# llama.cpp writes "\n\n" before every image, where the model's own template has a colon. So the file's template
# leaves the colon out, and the token "\n\n" is given the colon's embedding: the model reads what it was tuned on.
_CHAT_TEMPLATE = (
    "<|im_start|>{% for message in messages %}{{ message['role'] | capitalize }}"
    "{% if message['role'] != 'user' %}: {% endif %}{{ message['content'] }}<end_of_utterance>{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
# What that amounts to, for a check against the model's own template.
BEFORE_IMAGE = "<|im_start|>User:<fake_token_around_image><global-img>"
AFTER_IMAGE = "<fake_token_around_image>{prompt}<end_of_utterance>\nAssistant:"


def write_language_model(path: Path, model: Any, tokenizer: Any, end_token: int, precision: str) -> None:
    config = model.config.text_config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("Image captioner")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    tokens = _add_tokenizer(writer, tokenizer, config.vocab_size, end_token)

    arrays = {f"model.{name}": tensor.numpy() for name, tensor in model.model.text_model.state_dict().items()}
    arrays["lm_head.weight"] = model.lm_head.weight.detach().numpy()
    embeddings = arrays["model.embed_tokens.weight"].copy()  # the output layer may share it
    embeddings[tokens.index(_LINE_BREAKS)] = embeddings[tokens.index(":")]
    arrays["model.embed_tokens.weight"] = embeddings
    for name, values in arrays.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            arrays[name] = _interleave_rotary_pairs(values, config.head_dim)
    _finish(writer, arrays, gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers), precision)


def write_vision_tower(path: Path, model: Any, image_processor: Any, precision: str) -> None:
    """There is no `clip.vision.preproc_image_size`: with it, llama.cpp would cut the image into tiles."""
    config = model.config.vision_config
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(model.config.text_config.hidden_size)
    writer.add_vision_projector_scale_factor(model.config.scale_factor)
    writer.add_vision_image_size(config.image_size)
    writer.add_vision_patch_size(config.patch_size)
    writer.add_vision_embedding_length(config.hidden_size)
    writer.add_vision_feed_forward_length(config.intermediate_size)
    writer.add_vision_block_count(config.num_hidden_layers)
    writer.add_vision_head_count(config.num_attention_heads)
    writer.add_vision_attention_layernorm_eps(config.layer_norm_eps)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(list(image_processor.image_mean))
    writer.add_vision_image_std(list(image_processor.image_std))
    halves = ("model.vision_model.", "model.connector.")
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items() if name.startswith(halves)}
    _finish(writer, arrays, gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, config.num_hidden_layers), precision)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Any, size: int, end_token: int) -> list[str]:
    """Returns a token for each of the model's logits, of which the last may be spare."""
    definition = json.loads(tokenizer.backend_tokenizer.to_str())
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    types = [gguf.TokenType.NORMAL] * len(tokens)
    for added in definition["added_tokens"]:
        types[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    if _LINE_BREAKS not in tokens:
        tokens.append(_LINE_BREAKS)
        types.append(gguf.TokenType.NORMAL)
    types += [gguf.TokenType.UNUSED] * (size - len(tokens))
    tokens += [f"[PAD{number}]" for number in range(len(tokens), size)]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(pair) for pair in definition["model"]["merges"]])
    writer.add_bos_token_id(tokens.index("<|im_start|>"))
    writer.add_eos_token_id(end_token)
    writer.add_add_bos_token(False)
    writer.add_chat_template(_CHAT_TEMPLATE)
    return tokens


def _interleave_rotary_pairs(weight: np.ndarray, head_size: int) -> np.ndarray:
    """transformers rotates row i of a head with row i + size / 2, and llama.cpp rotates neighbouring rows."""
    return weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def _finish(
    writer: gguf.GGUFWriter, arrays: Mapping[str, np.ndarray], names: gguf.TensorNameMap, precision: str
) -> None:
    for name, values in arrays.items():
        renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
        assert renamed, name
        kind = _type_of(name, values, precision)
        writer.add_tensor(renamed, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _type_of(name: str, values: np.ndarray, precision: str) -> gguf.GGMLQuantizationType:
    """Only the matrices are narrowed."""
    if values.ndim != 2 or "position_embedding" in name or precision == "fp32":
        return gguf.GGMLQuantizationType.F32
    if precision == "int8" and values.shape[1] % _BLOCK == 0:
        return gguf.GGMLQuantizationType.Q8_0
    return gguf.GGMLQuantizationType.F16
