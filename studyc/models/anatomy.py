"""Where each family of models keeps the parts of a block, and how wide they are."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from studyc.core.sites import BEFORE_NORM, PATTERN_WIDTH, PROJECTIONS, Extent, Site

_NEURON_COUNTS = ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim")


@dataclass(frozen=True)
class Tap:
    """Some columns of what enters or leaves a module."""

    module: str
    """Its path within the block."""
    side: Literal["input", "output"]
    width: int
    columns: slice


@dataclass(frozen=True)
class Anatomy:
    """Paths within a block."""

    attention_out: str
    """Attention's output projection."""
    mlp_out: str
    """The MLP's output projection."""
    qkv: str = ""
    """The three projections, apart from each other by spaces, or the one that holds them all."""
    interleaved: bool = False
    """Whether that one goes head by head, and not through all queries first."""
    attention_norm: str = ""
    mlp_norm: str = ""
    """Norms after the sublayers, before they are added to the residual stream."""
    experts: bool = False
    """A mixture of experts has no one set of neurons, and `mlp_out` is the whole of it."""
    adds_up: bool = True
    """Whether a sublayer only adds to the residual stream. BERT's also normalise it."""
    input_norms: tuple[str, str] = ("input_layernorm", "post_attention_layernorm")
    """Through which attention and the MLP read the residual stream. OLMo 2 has none."""
    mlp_in: str = "mlp"
    """The module that is given the MLP's input."""
    parallel: bool = False
    """Whether attention and the MLP always read the same stream."""

    def is_parallel(self, config: Any) -> bool:
        return self.parallel or bool(getattr(config, "use_parallel_residual", False))

    def extents(self, config: Any) -> dict[str, Extent]:
        width = config.hidden_size
        heads = config.num_attention_heads
        each = getattr(config, "head_dim", None) or width // heads
        grouped = getattr(config, "num_key_value_heads", None) or heads
        extents = dict.fromkeys(("attention", "mlp"), Extent(1, width))
        if self.adds_up and getattr(config, "do_layer_norm_before", True):  # OPT-350m's is false
            extents["residual_mid"] = Extent(1, width)
        if self.mlp_norm:
            extents |= dict.fromkeys(BEFORE_NORM.values(), Extent(1, width))
        extents |= {"head": Extent(heads, each), "all_heads": Extent(1, heads * each)}
        extents["pattern"] = Extent(heads, PATTERN_WIDTH)
        extents["all_patterns"] = Extent(1, heads * PATTERN_WIDTH)
        if not self.experts:
            counts = (getattr(config, name, None) for name in _NEURON_COUNTS)
            count = next(filter(None, counts), 4 * width)
            extents |= {"neurons": Extent(1, count), "neuron": Extent(count, 1)}
        for part, count in zip(PROJECTIONS, (heads, grouped, grouped), strict=True):
            extents |= {part: Extent(count, each)} if self.qkv else {}
        return extents

    def tap(self, site: Site, extents: dict[str, Extent]) -> Tap:
        heads, each = extents[site.part]
        start = site.head * each
        width = heads * each
        if site.part not in PROJECTIONS:
            module = {
                "head": self.attention_out,
                "all_heads": self.attention_out,
                "attention": self.attention_norm or self.attention_out,
                "attention_before_norm": self.attention_out,
                "mlp_before_norm": self.mlp_out,
                "neurons": self.mlp_out,
                "neuron": self.mlp_out,
                "mlp": self.mlp_norm or self.mlp_out,
            }[site.part]
        elif " " in self.qkv:
            module = self.qkv.split()[PROJECTIONS.index(site.part)]
        else:
            module = self.qkv
            index = PROJECTIONS.index(site.part)
            widths = [extents[part].heads * each for part in PROJECTIONS]
            start = 3 * start + index * each if self.interleaved else start + sum(widths[:index])
            width = sum(widths)
        is_input = site.part in ("head", "all_heads", "neurons", "neuron")
        return Tap(module, "input" if is_input else "output", width, slice(start, start + each))


def _three(path: str, names: str = "q_proj k_proj v_proj") -> str:
    return " ".join(f"{path}.{name}" for name in names.split())


_LLAMA = Anatomy("self_attn.o_proj", "mlp.down_proj", _three("self_attn"))
_NUMBERED = ("ln_1", "ln_2")
_POST_NORM = replace(
    _LLAMA, attention_norm="post_attention_layernorm", mlp_norm="post_feedforward_layernorm"
)
_BERT = Anatomy(
    "attention.output.dense",
    "output.dense",
    _three("attention.self", "query key value"),
    adds_up=False,
)
_FAMILIES = {
    "gpt2": Anatomy("attn.c_proj", "mlp.c_proj", "attn.c_attn", input_norms=_NUMBERED),
    "gpt_bigcode": Anatomy("attn.c_proj", "mlp.c_proj"),
    "gpt_neo": Anatomy(
        "attn.attention.out_proj", "mlp.c_proj", _three("attn.attention"), input_norms=_NUMBERED
    ),
    "gptj": Anatomy(
        "attn.out_proj", "mlp.fc_out", _three("attn"), input_norms=_NUMBERED, parallel=True
    ),
    "gpt_neox": Anatomy(
        "attention.dense", "mlp.dense_4h_to_h", "attention.query_key_value", interleaved=True
    ),
    "bloom": Anatomy(
        "self_attention.dense",
        "mlp.dense_4h_to_h",
        "self_attention.query_key_value",
        interleaved=True,
    ),
    "falcon": Anatomy("self_attention.dense", "mlp.dense_4h_to_h"),
    "opt": Anatomy(
        "self_attn.out_proj",
        "fc2",
        _three("self_attn"),
        input_norms=("self_attn_layer_norm", "final_layer_norm"),
        mlp_in="fc1",
    ),
    "phi": Anatomy("self_attn.dense", "mlp.fc2", _three("self_attn"), parallel=True),
    "phi3": replace(_LLAMA, qkv="self_attn.qkv_proj"),
    "starcoder2": replace(_LLAMA, mlp_out="mlp.c_proj"),
    "cohere": replace(_LLAMA, parallel=True),
    "llama gemma mistral olmo qwen2 qwen3 smollm3 stablelm": _LLAMA,
    "gemma2 gemma3_text": replace(
        _POST_NORM, input_norms=("input_layernorm", "pre_feedforward_layernorm")
    ),
    "olmo2 olmo3": replace(_POST_NORM, input_norms=("", "")),
    "mixtral olmoe qwen2_moe qwen3_moe": replace(_LLAMA, mlp_out="mlp", experts=True),
    "bert camembert electra roberta xlm-roberta": _BERT,
    "deberta-v2": replace(_BERT, qkv=_three("attention.self", "query_proj key_proj value_proj")),
    "distilbert": Anatomy(
        "attention.out_lin", "ffn.lin2", _three("attention", "q_lin k_lin v_lin"), adds_up=False
    ),
    "modernbert": Anatomy("attn.Wo", "mlp.Wo", "attn.Wqkv"),
    "mpnet": Anatomy(
        "attention.attn.o", "output.dense", _three("attention.attn", "q k v"), adds_up=False
    ),
}
ANATOMIES = {kind: anatomy for kinds, anatomy in _FAMILIES.items() for kind in kinds.split()}
"""By `model_type`. A model that is not here has only `residual` and `embeddings`."""


def extents_of(config: Any) -> dict[str, Extent]:
    """Every part that a model has. Hyper-connections carry several streams, read side by side."""
    streams = getattr(config, "hc_mult", None) or getattr(config, "hc_count", None) or 1
    extents = dict.fromkeys(("residual", "embeddings"), Extent(1, streams * config.hidden_size))
    anatomy = ANATOMIES.get(config.model_type)
    return extents | (anatomy.extents(config) if anatomy else {})
