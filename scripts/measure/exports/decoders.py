"""T5 and Llama for CTranslate2, OpenVINO GenAI and llama.cpp."""

from pathlib import Path
from typing import Any

import ctranslate2
import gguf
import transformers

from measure.workloads import Workload


def save_tokenizer(workload: Workload, folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload.source)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))


def for_ctranslate(folder: Path, workload: Workload, _: object) -> None:
    converter = ctranslate2.converters.TransformersConverter(workload.source)
    converter.convert(str(folder), quantization="int8_float32", force=True)
    save_tokenizer(workload, folder)


def for_openvino(folder: Path, workload: Workload, _: object) -> None:
    from optimum.intel import OVModelForCausalLM, OVWeightQuantizationConfig  # Slow to import.

    weights = OVWeightQuantizationConfig(bits=8)
    model = OVModelForCausalLM.from_pretrained(
        workload.source, export=True, compile=False, quantization_config=weights
    )
    model.save_pretrained(folder)
    save_tokenizer(workload, folder)


def interleave_halves(weight: Any, head_size: int) -> Any:
    """llama.cpp rotates neighbouring channels, where transformers pairs the halves of a head."""
    halves = weight.reshape(-1, 2, head_size // 2, weight.shape[1])
    return halves.swapaxes(1, 2).reshape(weight.shape)


def for_llama(folder: Path, workload: Workload, _: object) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(workload.source, dtype="float32")
    config = model.config
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = interleave_halves(weight, config.head_dim)
        kind = gguf.GGMLQuantizationType["Q8_0" if weight.ndim == 2 else "F32"]
        name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(name, gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    save_tokenizer(workload, folder)
