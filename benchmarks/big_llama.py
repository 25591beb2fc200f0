"""Write a Llama of a real model's shape, with random weights: big_llama.py 1b|8b MODEL.gguf [BLOCKS]."""

import argparse
import itertools

import gguf
import numpy as np

SHAPES = {"small": (1024, 2048, 2), "1b": (2048, 8192, 16), "8b": (4096, 14336, 32)}
"""The width, the feed-forward width and the number of blocks."""
HEADS, KV_HEADS, VOCABULARY = 32, 8, 32000
SCALES = {"Q4_0": [0], "Q8_0": [0], "IQ4_NL": [0], "Q2_K": [80, 82], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}
"""Where a block has its f16 factors. All its other bytes may be random."""


def weights(rng, name, *shape):
    """Quantized blocks, scaled so that a product keeps the magnitude of its input."""
    type = gguf.GGMLQuantizationType[name]
    count, size = gguf.GGML_QUANT_SIZES[type]
    blocks = np.frombuffer(bytearray(rng.bytes(np.prod(shape) // count * size)), np.uint8).reshape(-1, size)
    scales, places = blocks.view("<f2"), [at // 2 for at in SCALES[name]]
    scales[:256, places] = 1
    typical = np.sqrt(np.mean(gguf.quants.dequantize(blocks[:256], type) ** 2) * shape[-1])
    scales[:, places] = (rng.uniform(0.5, 1.5, len(blocks)) * rng.choice([-1, 1], len(blocks)) / typical)[:, None]
    return blocks.reshape(*shape[:-1], -1), type


def write_model(size, path, depth, types, experts):
    width, hidden, usual_depth = SHAPES[size]
    depth, kv_width = int(depth or usual_depth), width * KV_HEADS // HEADS
    model, rng = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    model.add_tokenizer_model("no_vocab")
    model.add_vocab_size(VOCABULARY)
    model.add_context_length(4096)
    model.add_block_count(depth)
    model.add_embedding_length(width)
    model.add_feed_forward_length(hidden)
    model.add_head_count(HEADS)
    model.add_head_count_kv(KV_HEADS)
    model.add_layer_norm_rms_eps(1e-5)

    block = {
        "attn_norm": (width,),
        "ffn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (kv_width, width),
        "attn_v": (kv_width, width),
        "attn_output": (width, width),
        "ffn_gate": (hidden, width),
        "ffn_up": (hidden, width),
        "ffn_down": (width, hidden),
    }
    if experts:
        model.add_expert_count(experts)
        model.add_expert_used_count(2)
        block |= {f"{name}_exps": (experts, *block.pop(name)) for name in ("ffn_gate", "ffn_up", "ffn_down")}
        block["ffn_gate_inp"] = (experts, width)
    names = itertools.cycle(types.split(","))
    tensors = {"token_embd": (VOCABULARY, width), "output_norm": (width,)}
    tensors |= {f"blk.{number}.{name}": shape for number in range(depth) for name, shape in block.items()}
    for name, shape in tensors.items():
        if len(shape) == 1:
            model.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
        elif name.endswith("ffn_gate_inp"):
            model.add_tensor(f"{name}.weight", rng.standard_normal(shape, np.float32) / np.float32(width**0.5))
        else:
            blocks, type = weights(rng, next(names), *shape)
            model.add_tensor(f"{name}.weight", blocks, raw_dtype=type)
    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SHAPES)
    parser.add_argument("path")
    parser.add_argument("depth", nargs="?")
    parser.add_argument("--types", default="Q4_0", help=f"taken in turn, with commas between: {', '.join(SCALES)}")
    parser.add_argument("--experts", type=int, default=0, help="of which each token uses two")
    write_model(**vars(parser.parse_args()))
