"""The tree pass on transformers' Qwen3 and Qwen3.5, with random weights and without vLLM.

The layers are laid out as vLLM's are, with joined projections and the same calls, so that launch
counts and times carry over. transformers' own forward, on the same weights, is the reference.
"""

from functools import partial

import torch
from torch import nn
from torch.nn.functional import linear, silu
from transformers import AutoModelForCausalLM, Qwen3_5TextConfig, Qwen3Config

from scorer.engine.forward.attention import Weighting
from scorer.engine.forward.kernels import pointwise
from scorer.engine.forward.layers import AttentionLayer, GatedDelta
from scorer.engine.forward.model import Fusion, Mixer

SHARED = {"hidden_size": 2560, "tie_word_embeddings": True, "max_position_embeddings": 8192}
REAL = {
    "Qwen3.5-4B": partial(Qwen3_5TextConfig, **SHARED, intermediate_size=9216),
    "Qwen3-4B": partial(
        Qwen3Config,
        **SHARED,
        intermediate_size=9728,
        num_hidden_layers=36,
        num_attention_heads=32,
        num_key_value_heads=8,
    ),
}
TINY = {"hidden_size": 48, "intermediate_size": 40, "vocab_size": 2000, "initializer_range": 0.1}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 32, "num_hidden_layers": 2}
TINY_RECURRENT = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}


def random_model(name, device, dtype, tiny=False, layers=None):
    changes = (TINY | (TINY_RECURRENT if "3.5" in name else {})) if tiny else {}
    changes |= {"num_hidden_layers": layers} if layers else {}
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(REAL[name](**changes), dtype=dtype)
    model.requires_grad_(False)
    for part, weight in model.named_parameters():
        if "norm" in part:
            weight += 0.1 * torch.randn_like(weight)
        elif "dt_bias" in part:  # As trained: some heads forget at once, and some hardly at all.
            weight.uniform_(-7, 0)
    return model.eval()


def joined(*linears):
    return partial(linear, weight=torch.cat([each.weight for each in linears]))


class Norm(nn.Module):
    def __init__(self, theirs):
        super().__init__()
        self.weight, self.offset = theirs.weight, float(type(theirs).__name__ == "Qwen3_5RMSNorm")

    def forward(self, x, residual=None, gate=None):
        if residual is not None:
            x = residual = x + residual
        if self.offset or gate is not None:  # Uncompiled, vLLM does these step by step.
            wide = x.float()
            wide = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)
            wide = wide * (self.weight.float() + self.offset)
            output = (wide if gate is None else wide * silu(gate.float())).to(self.weight.dtype)
        else:
            output = torch.rms_norm(x.to(self.weight.dtype), x.shape[-1:], self.weight, 1e-6)
        return output if residual is None else (output, residual)

    def fusion(self):
        fused = partial(pointwise.rms_norm, self.weight, 1e-6, offset=self.offset)
        return Fusion(pointwise.NORMS, self, fused)


class SiluAndMul(nn.Module):
    def forward(self, both):
        gate, value = both.chunk(2, dim=-1)
        return silu(gate).mul_(value)

    def fusion(self):
        return Fusion(pointwise.ACTIVATIONS, self, partial(pointwise.activate_and_multiply, "silu"))


class Rotation(nn.Module):
    def __init__(self, theirs, config, like):
        super().__init__()
        positions = torch.arange(config.max_position_embeddings, device=like.device)
        angles = positions[:, None] * theirs.inv_freq.float()
        self.cache, self.size = torch.cat((angles.cos(), angles.sin()), 1).to(like), config.head_dim

    def forward(self, positions, *both):
        cos, sin = self.cache[positions, None].chunk(2, dim=-1)

        def turn(heads):
            by_head = heads.unflatten(1, (-1, self.size))
            x, y, rest = by_head.tensor_split([cos.shape[-1], 2 * cos.shape[-1]], dim=-1)
            return torch.cat((x * cos - y * sin, y * cos + x * sin, rest), -1).flatten(1)

        return tuple(map(turn, both))

    def fusion(self):
        fused = partial(pointwise.rotate, self.cache, self.size, True)
        return Fusion(pointwise.ROTATION, self, fused)


class Attention(nn.Module):
    def __init__(self, theirs, rotation):
        super().__init__()
        config, size = theirs.config, theirs.head_dim
        heads = config.num_attention_heads, config.num_key_value_heads
        self.layer = AttentionLayer(*heads, size, size, None, Weighting(theirs.scaling))
        parts = theirs.q_proj, theirs.k_proj, theirs.v_proj
        self.qkv, self.sizes = joined(*parts), [each.out_features for each in parts]
        self.q_norm, self.k_norm = Norm(theirs.q_norm), Norm(theirs.k_norm)
        self.rotation, self.out = rotation, theirs.o_proj

    def forward(self, positions, hidden):
        query, key, value = self.qkv(hidden).split(self.sizes, dim=-1)
        query, gate = query.unflatten(1, (self.layer.heads, -1)), None
        if query.shape[-1] > self.layer.key_size:
            query, gate = query.chunk(2, dim=-1)
        key = self.k_norm(key.unflatten(1, (self.layer.kv_heads, -1)))
        query, key = self.rotation(positions, self.q_norm(query).flatten(1), key.flatten(1))
        mixed = self.mix(query, key, value)
        return self.out(mixed if gate is None else mixed * gate.sigmoid().flatten(1))


class Recurrence(nn.Module):
    def __init__(self, theirs):
        super().__init__()
        weight = theirs.conv1d.weight.flatten(1).T.float().contiguous()
        self.layer = GatedDelta(
            weight,
            weight[0] * 0,
            theirs.num_k_heads,
            theirs.num_v_heads,
            theirs.head_k_dim,
            theirs.head_v_dim,
            -theirs.A_log.float().exp(),
            theirs.dt_bias.float(),
        )
        self.qkvz = joined(theirs.in_proj_qkv, theirs.in_proj_z)
        self.ba = joined(theirs.in_proj_b, theirs.in_proj_a)
        self.norm, self.out = Norm(theirs.norm), theirs.out_proj

    def forward(self, positions, hidden):
        qkv, gate = self.qkvz(hidden).tensor_split([len(self.layer.bias)], dim=1)
        mixed = self.mix(qkv, self.ba(hidden))
        return self.out(self.norm(mixed, gate=gate.view(mixed.shape)).flatten(1))


class DecoderLayer(nn.Module):
    def __init__(self, theirs, rotation):
        super().__init__()
        self.first_norm = Norm(theirs.input_layernorm)
        recurrent = getattr(theirs, "linear_attn", None)
        self.mixer = Recurrence(recurrent) if recurrent else Attention(theirs.self_attn, rotation)
        self.second_norm, self.activation = Norm(theirs.post_attention_layernorm), SiluAndMul()
        self.gate_up = joined(theirs.mlp.gate_proj, theirs.mlp.up_proj)
        self.down = theirs.mlp.down_proj

    def forward(self, positions, hidden, residual):
        if residual is None:
            hidden, residual = self.first_norm(hidden), hidden
        else:
            hidden, residual = self.first_norm(hidden, residual)
        hidden, residual = self.second_norm(self.mixer(positions, hidden), residual)
        return self.down(self.activation(self.gate_up(hidden))), residual


class TransformersModel(nn.Module):
    def __init__(self, theirs):
        super().__init__()
        config, inner = theirs.config, theirs.model
        self.like = theirs.lm_head.weight.new_zeros(0)
        self.vocab_size, self.max_tokens = config.vocab_size, config.max_position_embeddings
        self.embedding, self.head, self.norm = inner.embed_tokens, theirs.lm_head, Norm(inner.norm)
        rotation = Rotation(inner.rotary_emb, config, self.like)
        self.decoder = nn.ModuleList(DecoderLayer(each, rotation) for each in inner.layers)
        self.mixers = [
            Mixer(each.mixer.layer, each.mixer, "mix", lambda mix, *given: mix(*given))
            for each in self.decoder
        ]

    def forward(self, tokens, positions, batch):
        hidden, residual = self.embedding(tokens), None
        for layer in self.decoder:
            hidden, residual = layer(positions, hidden, residual)
        return self.norm(hidden, residual)[0]

    def logits(self, hidden, rows, ids, most):
        if hidden.is_cuda and hidden.dtype != torch.float32:  # As vLLM's float32 head does.
            return torch.mm(hidden, self.head.weight.T, out_dtype=torch.float32)
        return self.head(hidden)

    def fusions(self):
        return [each.fusion() for each in self.modules() if hasattr(each, "fusion")]

    def cpu_patches(self, read_layers):
        return []
