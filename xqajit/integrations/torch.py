"""Importing this module defines `torch.ops.xqajit.*`, which torch.compile traces without a graph break.

An op takes the arguments of the function that it is named after, as far as an op's schema can:

- What changes the results' number or what is written picks the op: `decode_attention_lse`, `apply_rope_`.
- A scale is a float (`k_scale`) or a tensor (`k_scales`).
- A `Rope`, a `Variant` or an `Engine` is passed as its `handle`. Numbers in `variant_args` are tensors without axes.
- The stream is torch's current one, and `out_dtype` stands in for `out`.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import xqajit
from xqajit.errors import InputError
from xqajit.integrations.torch_dispatch import register
from xqajit.ops.prefixes.layout import prefix_entries

Arguments = dict[str, Any]
_HANDLES: dict[str, Any] = {}
_MEANT_AS_NONE = "seq_lens", "activation"  # their functions have no default, or another


def handle(value: "xqajit.Rope | xqajit.RopeTables | xqajit.Variant | xqajit.Engine") -> str:
    """Returns a string that stands for `value` in an op's arguments, for the life of the process.

    Take it before tracing.
    """
    if isinstance(value, xqajit.Rope):
        # By value, so that an exported graph cannot meet another Rope under the same name.
        facts = f"{value.style} {value.attention_factor}".encode() + value.inv_freq.tobytes() + bytes(value.axes or ())
        name = f"rope:{hashlib.sha256(facts).hexdigest()[:16]}"
    elif isinstance(value, xqajit.Variant):
        name = " ".join([f"variant:{value}", *(str(id(tensor)) for tensor in value.captured)])
    elif isinstance(value, xqajit.Engine):
        name = f"engine:{id(value)}"
    elif isinstance(value, xqajit.RopeTables):
        name = f"tables:{id(value)}"
    else:
        raise InputError(f"value={value!r} must be an xqajit.Rope, RopeTables, Variant or Engine")
    _HANDLES[name] = value
    return name


def _for_function(arguments: Arguments) -> Arguments:
    """Returns an op's arguments as its function takes them."""
    given = {name: value for name, value in arguments.items() if value is not None or name in _MEANT_AS_NONE}
    for name in given.keys() & {"rope", "variant", "engine"}:
        if given[name] not in _HANDLES:
            raise InputError(f"{name}={given[name]!r} must come from xqajit.integrations.torch.handle({name})")
        given[name] = _HANDLES[given[name]]
    for name in [name for name in given if name.endswith("_scales") and "block" not in name]:
        if name[:-1] in given:
            raise InputError(f"{name[:-1]} and {name} were both given; pass the float or the tensor")
        given[name[:-1]] = given.pop(name)
    if "out_dtype" in given:
        given["out"] = _like(given["q"], _value_size(given), given.pop("out_dtype"))
    if "q_rope" in given:
        given["q"] = given["q"], given.pop("q_rope")
    return given


def _define(
    name: str,
    parameters: str,
    returns: str,
    call: Callable[..., Any],
    fake: Callable[[Arguments], Any] = lambda a: None,
    keywords: str = "",
) -> None:
    """A parameter of type Tensor(x!) is written. `keywords` follow the engine, so that no other parameter moves."""
    schema = f"({parameters}, str? engine=None{keywords and ', '}{keywords}) -> {returns}"
    declared = torch._C.parse_schema(name + schema).arguments
    defaults = {argument.name: argument.default_value for argument in declared}
    written = [argument.name for argument in declared if argument.alias_info]

    def named(values: Sequence[Any]) -> Arguments:
        return defaults | dict(zip(defaults, values, strict=False))  # the dispatcher drops trailing defaults

    def launch(*values: Any) -> Any:
        result = call(**_for_function(named(values)))
        return None if returns == "()" else result

    def trace(*values: Any) -> Any:
        from xqajit.integrations import torch_views  # slow to import, and only needed under torch.compile

        arguments = named(values)
        torch_views.note_traced_op([arguments[name] for name in written if arguments[name] is not None])
        return fake(arguments)

    register(name, schema, launch, trace)


def _define_attention(
    name: str, parameters: str, function: Callable[..., Any], fake: Callable[[Arguments], Tensor], keywords: str = ""
) -> None:
    def with_lse(out: Tensor) -> tuple[Tensor, Tensor]:
        return out, out.new_empty(out.shape[:-1], dtype=torch.float32)

    _define(name, parameters, "Tensor", function, fake, keywords)
    _define(
        f"{name}_lse",
        parameters,
        "(Tensor, Tensor)",
        partial(function, return_lse=True),
        lambda a: with_lse(fake(a)),
        keywords,
    )


def _like(tensor: Tensor, last: int | None = None, dtype: torch.dtype | None = None) -> Tensor:
    return tensor.new_empty(tensor.shape if last is None else (*tensor.shape[:-1], last), dtype=dtype)


def _scales(*names: str) -> str:
    return ", ".join(f"float? {name}_scale=None, Tensor? {name}_scales=None" for name in names)


def _value_size(arguments: Arguments) -> int:
    return arguments["v_cache"].shape[-1] * (1 if arguments.get("v_block_scales") is None else 2)


def _attended(arguments: Arguments, size: int) -> Tensor:
    q = arguments["q"]
    return _like(q, size, arguments.get("out_dtype") or (torch.bfloat16 if q.dtype.itemsize == 1 else None))


def _decoded(arguments: Arguments) -> Tensor:
    return _attended(arguments, _value_size(arguments))


def _mla_decoded(arguments: Arguments) -> Tensor:
    return _attended(arguments, arguments["v_size"])


def _split_qkv(arguments: Arguments) -> tuple[Tensor, ...]:
    qkv, heads = arguments["qkv"], [arguments["num_q_heads"], *[arguments["num_kv_heads"]] * 2]
    return tuple(qkv.new_empty((*qkv.shape[:-2], count, qkv.shape[-1])) for count in heads)


_CACHE = f'str kv_layout="NHD", str? kv_dtype=None, {_scales("k", "v")}'
_QUERIES = (
    "bool causal=True, Tensor? q_offsets=None, SymInt? max_q_len=None, Tensor? draft_mask=None, "
    'bool batch_invariant=False, str family="auto"'
)
_DECODE = (
    f"Tensor? page_table=None, {_CACHE}, float? scale=None, {_QUERIES}, SymInt? window=None, SymInt? chunk=None, "
    'str draft_positions="depth", '
    "float? softcap=None, Tensor? sinks=None, Tensor? alibi_slopes=None, Tensor? beam_indices=None, "
    f"Tensor? prompt_lens=None, float? skip_softmax=None, ScalarType? out_dtype=None, {_scales('out')}"
)
_VARIANT = "str? variant=None, Tensor[]? variant_args=None"
_SERVING = f"Tensor? kv_offsets=None, SymInt? lookahead=None, bool fewer_keys=False, {_VARIANT}"
_BLOCK_SCALES = "Tensor? k_block_scales=None, Tensor? v_block_scales=None"
_WRITTEN_BLOCK_SCALES = "Tensor(c!)? k_block_scales=None, Tensor(d!)? v_block_scales=None"
_PREFIXES = "Tensor? prefixes=None"
_LISTS = 'Tensor? slot_counts=None, Tensor? sinks=None, bool batch_invariant=False, str family="auto"'
_ROTATION = "str? rope=None, Tensor? positions=None"
_RAGGED = "Tensor? q_offsets=None, SymInt? max_q_len=None"
_RECURRENCE = "Tensor? offsets=None, Tensor? state_slots=None"
_STEP = (
    "SymInt? max_q_len=None, Tensor? seq_lens=None, int? null_slot=None, Tensor? accepted=None, "
    "bool batch_invariant=False"
)

_define_attention(
    "decode_attention",
    f"Tensor q, Tensor k_cache, Tensor v_cache, Tensor? seq_lens, {_DECODE}",
    xqajit.decode_attention,
    _decoded,
    f"{_SERVING}, {_BLOCK_SCALES}, {_PREFIXES}, {_scales('q')}",
)
_define_attention(
    "decode_attention_append",
    "Tensor q, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor? seq_lens, Tensor k_new, Tensor v_new, "
    f"{_DECODE}, {_ROTATION}",
    xqajit.decode_attention,
    _decoded,
    f"{_SERVING}, {_WRITTEN_BLOCK_SCALES}, {_PREFIXES}, {_scales('q')}",
)
_define_attention(
    "mla_decode",
    "Tensor q, Tensor kv_cache, Tensor seq_lens, Tensor page_table, float scale, Tensor? q_rope=None, int v_size=512, "
    f"{_scales('q', 'kv')}, str? kv_dtype=None, {_QUERIES}",
    xqajit.mla_decode,
    _mla_decoded,
    f"bool fewer_keys=False, {_PREFIXES}, SymInt? lookahead=None, SymInt? window=None, SymInt? chunk=None, "
    "float? softcap=None",
)
_define(
    "find_prefixes",
    f"Tensor seq_lens, Tensor page_table, int page_size, {_RAGGED}",
    "Tensor",
    xqajit.find_prefixes,
    lambda a: a["seq_lens"].new_empty(prefix_entries(a["seq_lens"].shape[0])),
)
_define_attention(
    "sparse_attention",
    f"Tensor q, Tensor k_cache, Tensor v_cache, Tensor slots, {_CACHE}, {_BLOCK_SCALES}, float? scale=None, {_LISTS}",
    xqajit.sparse_attention,
    _decoded,
)
_define_attention(
    "sparse_mla",
    "Tensor q, Tensor kv_cache, Tensor slots, float scale, Tensor? q_rope=None, int v_size=512, "
    f"{_scales('q', 'kv')}, str? kv_dtype=None, {_LISTS}",
    xqajit.sparse_mla,
    _mla_decoded,
)
_define_attention(
    "sdpa",
    'Tensor q, Tensor k, Tensor v, Tensor? mask=None, float? scale=None, str? causal=None, str key_format="BHSd", '
    'float? softcap=None, SymInt? window=None, Tensor? sinks=None, str family="auto"',
    xqajit.sdpa,
    lambda a: _like(a["q"], a["v"].shape[-1]),
    _VARIANT,
)
_define(
    "merge_states",
    "Tensor[] outs, Tensor[] lses",
    "(Tensor, Tensor)",
    xqajit.merge_states,
    lambda a: (_like(a["outs"][0]), _like(a["lses"][0])),
)
_define("apply_rope", "Tensor x, Tensor positions, str rope", "Tensor", xqajit.apply_rope, lambda a: _like(a["x"]))
_define(
    "apply_rope_",
    "Tensor(a!) x, Tensor positions, str rope",
    "()",
    lambda x, **rest: xqajit.apply_rope(x, **rest, out=x),
)
_define(
    "rope_qkv",
    "Tensor qkv, Tensor positions, str rope, int num_q_heads, int num_kv_heads",
    "(Tensor, Tensor, Tensor)",
    xqajit.rope_qkv,
    _split_qkv,
)
_define(
    "append_kv",
    f"Tensor k, Tensor v, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor slots, {_CACHE}, {_ROTATION}",
    "()",
    xqajit.append_kv,
    keywords=_WRITTEN_BLOCK_SCALES,
)
_define(
    "append_mla",
    f"Tensor latent, Tensor k_rope, Tensor(a!) kv_cache, Tensor slots, {_scales('kv')}, str? kv_dtype=None",
    "()",
    xqajit.append_mla,
)
_define("append_index", "Tensor k, Tensor(a!) k_cache, Tensor slots", "()", xqajit.append_index)
_define(
    "index_scores",
    f"Tensor q, Tensor weights, Tensor k_cache, Tensor seq_lens, Tensor page_table, {_RAGGED}",
    "Tensor",
    xqajit.index_scores,
    lambda a: _like(a["weights"], a["page_table"].shape[1] * a["k_cache"].shape[1]),
)
_define(
    "top_slots",
    f"Tensor scores, Tensor seq_lens, int k, Tensor page_table, int page_size, {_RAGGED}",
    "Tensor",
    xqajit.top_slots,
    lambda a: _like(a["scores"], a["k"], torch.int32),
)
_define("concat_mla_k", "Tensor(a!) k, Tensor k_nope, Tensor k_rope", "()", xqajit.concat_mla_k)
_define(
    "wkv6",
    f"Tensor r, Tensor k, Tensor v, Tensor w, Tensor u, Tensor(a!) state, {_RECURRENCE}",
    "Tensor",
    xqajit.wkv6,
    lambda a: _like(a["r"]),
    _STEP,
)
_define(
    "gated_linear_attention",
    f"Tensor r, Tensor k, Tensor v, Tensor w, Tensor(a!) state, float? scale=None, {_RECURRENCE}",
    "Tensor",
    xqajit.gated_linear_attention,
    lambda a: _like(a["r"]),
    _STEP,
)
_define(
    "gated_delta_rule",
    "Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, Tensor(a!) state, float? scale=None, bool normalize=False, "
    f"Tensor? a_log=None, Tensor? dt_bias=None, float? lower_bound=None, float beta_scale=1.0, {_RECURRENCE}",
    "Tensor",
    xqajit.gated_delta_rule,
    lambda a: _like(a["v"]),
    _STEP,
)
_define(
    "mamba2",
    "Tensor x, Tensor dt, Tensor a, Tensor b, Tensor c, Tensor(a!) state, Tensor? d=None, Tensor? dt_bias=None, "
    + _RECURRENCE,
    "Tensor",
    xqajit.mamba2,
    lambda a: _like(a["x"]),
    _STEP,
)
_define(
    "causal_conv1d",
    f'Tensor x, Tensor weight, Tensor(a!) state, Tensor? bias=None, str? activation="silu", {_RECURRENCE}',
    "Tensor",
    xqajit.causal_conv1d,
    lambda a: _like(a["x"]),
    _STEP,
)
