"""Write a Llama of a real model's shape, with random Q4_0 weights: big_llama.py 1b|8b MODEL.gguf [BLOCKS]."""

import sys

import gguf
import numpy as np

SHAPES = {"1b": (2048, 8192, 16), "8b": (4096, 14336, 32)}
"""The width, the feed-forward width and the number of blocks."""
HEADS, KV_HEADS, VOCABULARY = 32, 8, 32000
Q4_0 = np.dtype([("scale", "<f2"), ("nibbles", "u1", 16)])
NIBBLE_RMS = 4.6


def weights(rng, rows, columns):
    """Quantized blocks, scaled so that a product keeps the magnitude of its input."""
    blocks = np.frombuffer(bytearray(rng.bytes(rows * columns // 32 * Q4_0.itemsize)), Q4_0)
    magnitudes = rng.uniform(0.5, 1.5, blocks.size) / (NIBBLE_RMS * np.sqrt(columns))
    blocks["scale"] = magnitudes * rng.choice([-1, 1], blocks.size)
    return blocks.view(np.uint8).reshape(rows, -1)


def write_model(size, path, depth=None):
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
    tensors = {"token_embd": (VOCABULARY, width), "output_norm": (width,)}
    tensors |= {f"blk.{number}.{name}": shape for number in range(depth) for name, shape in block.items()}
    for name, shape in tensors.items():
        if len(shape) == 1:
            model.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
        else:
            model.add_tensor(f"{name}.weight", weights(rng, *shape), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()


if __name__ == "__main__":
    write_model(*sys.argv[1:])
