"""Decides whether a route computes attention, and with which operands."""

import math
from dataclasses import dataclass, replace

import ml_dtypes
import onnx_ir as ir

from xqajit.integrations.onnx.facts import Dim, Dims, dims, is_binary, producer, same, scalar, source
from xqajit.integrations.onnx.route import Left, Route, Step, routes

FLOAT = ir.DataType.FLOAT
TYPES = {ir.DataType.FLOAT16: "float16", ir.DataType.BFLOAT16: "bfloat16", FLOAT: "float32"}

_KEY_ORDERS = ((0, 1, 3, 2), (0, 2, 3, 1), (0, 2, 1), (1, 2, 0))
_ABSORBING = -1e30  # adding a score to this changes nothing in float32
_HIDING = -1e4  # beside any real score, this gets no weight


@dataclass(frozen=True)
class Operand:
    """A value that reads as `dims` once its axes are in `order`."""

    value: ir.Value
    dims: Dims
    order: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Masking:
    """A step that acts on the mask, and so leaves the scores alone or replaces them."""

    step: Step
    rank: int  # of the scores there
    mask: Operand | None = None  # what is added, or Where's condition
    number: float = 0.0  # Where's filler, Max's floor, or a factor

    @property
    def op_type(self) -> str:
        """A Mul by a mask begins a blend, which selects as Where does."""
        return "Where" if self.mask and self.step.node.op_type == "Mul" else self.step.node.op_type

    @property
    def is_shallow(self) -> bool:
        """Tells whether it replaces scores with a number that, as an added mask, would not absorb them."""
        return self.op_type in ("Where", "Max") and self.number > _ABSORBING


@dataclass(frozen=True)
class Block:
    route: Route
    q: Operand
    k: Operand
    v: Operand
    scale: float
    softcap: float | None
    maskings: tuple[Masking, ...]
    dtype: ir.DataType  # in which Attention is to work
    split: tuple[Dim, int] | None  # the batch and the heads, where some arrays have them in one axis and others in two
    shape_readers: tuple[ir.Node, ...]  # Shape nodes on the scores, which must do without them


def match(softmax: ir.Node) -> Block:
    """Matches an attention block, or raises Left with the reason why it cannot be fused."""
    reasons = []
    for route in routes(softmax):
        try:
            return _block(route)
        except Left as reason:
            reasons.append(reason)
    raise reasons[0]


def lowest(dtype: ir.DataType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy()).min)


def _block(route: Route) -> Block:
    q, q_factor = _unscaled(route.scores.input(0))
    query, value = _operand(q, "q"), _operand(route.output.input(1), "v")
    key, k_factor = _key(route.scores.input(1), len(query.dims))
    if len(dims(key.value) or key.dims) != len(key.dims) and not same(key.dims[:3], value.dims[:3]):
        raise Left("its k and v are not known to have the same batch, heads and tokens")
    ranks, split = _views(route, query, key, value)
    _require_last_axis(route.softmax, ranks[route.softmax[0]])
    scale, softcap, maskings = _logits(route.before, ranks, q_factor * k_factor)
    dtype = _working_type(route, q, value.value, maskings)
    maskings = _with_cleared_weights(route, _with_absorbing_fillers(maskings, dtype))
    readers = _shape_readers(route, query, key, maskings)
    return Block(route, query, key, value, scale, softcap, maskings, dtype, split, readers)


def _operand(value: ir.Value, name: str) -> Operand:
    shape = dims(value)
    if shape is None or len(shape) not in (3, 4):
        count = "an unknown number of" if shape is None else len(shape)
        raise Left(f"its {name}, {value.name!r}, has {count} axes, and must have 3 or 4")
    return Operand(value, shape)


def _factor(step: Step, rank: int) -> float | None:
    """Returns what a Mul or a Div multiplies its operand by."""
    number, divides = scalar(step.other, rank), step.node.op_type == "Div"
    if not number or (divides and step.entry):
        return None
    return 1 / number if divides else number


def _unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    node = producer(value, "Mul", "Div")
    for step in (Step(node, 0), Step(node, 1)) if node is not None else ():
        if dims(step.operand) and (factor := _factor(step, len(dims(step.operand) or ()))):
            value, earlier = _unscaled(step.operand)
            return value, earlier * factor
    return value, 1.0


def _key(transposed: ir.Value, rank: int) -> tuple[Operand, float]:
    """Returns the keys with their tokens before their elements, and the factor on them."""
    transposed, factor = _unscaled(transposed)
    shape = _operand(transposed, "k").dims
    if len(shape) != rank:
        raise Left(f"its q has {rank} axes, and its k {len(shape)}")
    whole, node = (*shape[:-2], shape[-1], shape[-2]), producer(transposed, "Transpose")
    if node is not None and _order(node) in _KEY_ORDERS:
        k, order = Step(node).operand, (*_order(node)[:-2], *_order(node)[:-3:-1])
    elif rank == 3:
        k, order = transposed, (0, 2, 1)
    else:
        k, order = _before_flat_transposition(transposed, whole), (0, 1, 2, 3)
    k, earlier = _unscaled(k)
    return Operand(k, whole, None if order == tuple(range(rank)) else order), factor * earlier


def _order(transpose: ir.Node) -> tuple[int, ...]:
    return tuple(transpose.attributes.get_ints("perm", ()))


def _before_flat_transposition(transposed: ir.Value, whole: Dims) -> ir.Value:
    """Reshape, Transpose, Reshape. An optimiser joins the first with an earlier one, so k may have other axes."""
    node = producer(source(transposed, "Reshape"), "Transpose")
    flat = node.inputs[0] if node is not None and _order(node) == (0, 2, 1) else None
    k = source(flat, "Reshape")
    keeps_matrices = all(same((dims(value) or ())[-2:], whole[2:]) for value in (k, flat))
    if k is None or not keeps_matrices or (dims(k, 4) and not same(dims(k), whole)):
        raise Left(f"{transposed.name!r} is not a transposition of keys that are [B, H, S, D] or [B, S, H, D]")
    return k


def _views(route: Route, q: Operand, k: Operand, v: Operand) -> tuple[dict[Step, int], tuple[Dim, int] | None]:
    """Returns the rank of each step's operand. A Reshape may only join the batch with the heads, or part them."""
    ranks, shapes = {}, [q.dims]
    for step in route.steps[1:]:
        ranks[step] = len(shapes[-1])
        if step.node.op_type == "Reshape" and step not in route.softmax:
            shapes.append(dims(step.result) or ())
            if len(shapes[-1]) not in (3, 4) or not same(shapes[-1][-2:], (q.dims[-2], k.dims[-2])):
                raise Left(f"{step} is not known to keep the axes of the queries and the keys")
    if len(v.dims) != len(shapes[-1]):
        raise Left(f"its weights have {len(shapes[-1])} axes, and its v {len(v.dims)}")
    parted = [shape for shape in shapes if len(shape) == 4]
    if len(shapes) == 1 or not parted:
        return ranks, None
    batch, heads = parted[0][:2]
    if not isinstance(heads, int) or any(shape[1] != heads for shape in parted):
        raise Left("it reshapes its scores, and not by one fixed number of heads")
    return ranks, (batch, heads)


def _require_last_axis(softmax: tuple[Step, ...], rank: int) -> None:
    first, is_wrapped = softmax[0].node, len(softmax) > 1
    axis = first.attributes.get_int("axis", 1 if is_wrapped else -1)
    if is_wrapped and softmax[1].node.attributes.get_int("axis", -1) not in (-1, 1):
        raise Left("it normalises over the rows of a Flatten, and not over the keys")
    if axis not in (-1, rank - 1):
        raise Left(f"it normalises {'from' if is_wrapped else 'over'} axis {axis}, and the keys are axis {rank - 1}")


def _logits(
    steps: tuple[Step, ...], ranks: dict[Step, int], scale: float
) -> tuple[float, float | None, tuple[Masking, ...]]:
    """Returns the scale, the cap and the masks. `c·tanh(a·x)` is a cap of c on the scale `a·c`."""
    softcap: float | None = None
    maskings: list[Masking] = []
    remaining = zip(steps, (*steps[1:], None), strict=False)
    for step, following in remaining:
        op_type, rank = step.node.op_type, ranks[step]
        if following is not None and (filler := _blended_filler(step, following, rank)) is not None:
            maskings.append(replace(_masking(step, rank), number=filler))
            next(remaining)
        elif op_type in ("Mul", "Div"):
            if (factor := _factor(step, rank)) is None:
                raise Left(f"{step} does not scale the scores by a constant number")
            if factor != 1 and any(masking.op_type in ("Add", "Sub") for masking in maskings):
                raise Left(f"{step} scales the scores after a mask was added")
            scale, softcap = scale * factor, softcap and softcap * factor
            maskings += [Masking(step, rank, number=factor)] * bool(maskings and factor != 1)
        elif op_type == "Tanh":
            if maskings or softcap:
                raise Left(f"{step} comes after {'a mask' if maskings else 'another cap'}")
            softcap = 1.0
        elif op_type in ("Add", "Sub", "Where", "Max"):
            maskings.append(_masking(step, rank))
    limits = ml_dtypes.finfo(FLOAT.numpy())
    for name, number in ("scale", scale), ("soft cap", softcap):
        # Attention holds both in float32, and is defined by the scale's square root.
        if number is not None and not float(limits.tiny) <= number <= float(limits.max):
            raise Left(f"its {name} is {number:g}, and must be a positive float32")
    return scale, softcap, tuple(maskings)


def _blended_filler(first: Step, second: Step, rank: int) -> float | None:
    """`scores·b + n·(1 − b)` is `Where(b, scores, n)`, if b holds only zeros and ones."""
    sign = {("Add", 0): 1, ("Add", 1): 1, ("Sub", 0): -1}.get((second.node.op_type, second.entry))
    if first.node.op_type != "Mul" or sign is None or (term := producer(second.other, "Mul")) is None:
        return None
    for step in Step(term, 0), Step(term, 1):
        rest, number = producer(step.operand, "Sub"), scalar(step.other, rank)
        if rest is not None and number and scalar(rest.inputs[0], rank) == 1 and rest.inputs[-1] is first.other:
            return sign * number if is_binary(first.other) else None
    return None


def _masking(step: Step, rank: int) -> Masking:
    op_type = step.node.op_type
    if (op_type == "Sub" and step.entry) or (op_type == "Max" and len(step.node.inputs) != 2):
        raise Left(f"{step} does more than mask the scores")
    number = scalar(step.other, rank) if op_type in ("Where", "Max") else 0.0
    if number is None:
        raise Left(f"{step} replaces scores with something other than a constant number")
    if op_type == "Max":
        return Masking(step, rank, None, number)
    mask = step.input(0) if op_type == "Where" else step.other
    if (shape := dims(mask)) is None or len(shape) > rank:
        raise Left(f"the mask {mask.name!r} is not known to have at most the scores' {rank} axes")
    return Masking(step, rank, Operand(mask, shape), number)


def _working_type(route: Route, q: ir.Value, v: ir.Value, maskings: tuple[Masking, ...]) -> ir.DataType:
    """Attention takes its softmax in float32, as 16-bit models do. Operands of mixed types are all widened."""
    for value in q, v:
        if value.dtype not in TYPES:
            raise Left(f"{value.name!r} has type {value.dtype}, and xqajit runs {', '.join(TYPES.values())}")
    for step in route.steps:
        narrowest = v.dtype if step in (*route.after, route.output) else q.dtype
        if step.result.dtype not in (q.dtype, narrowest, FLOAT):
            raise Left(f"{step} has type {step.result.dtype}, and q has {q.dtype}")
    types = {q.dtype, v.dtype, *(masking.step.result.dtype for masking in maskings)}
    return (len(types) == 1 and types.pop()) or FLOAT


def _with_absorbing_fillers(maskings: tuple[Masking, ...], dtype: ir.DataType) -> tuple[Masking, ...]:
    """Attention can only add a mask. That replaces a score only where the mask is so low that the score is lost.

    No float16 number is that low, so there the rewrite also clears the queries of rows that see nothing.
    """
    for index, masking in enumerate(maskings):
        if masking.op_type not in ("Where", "Max"):
            continue
        factors = (later.number for later in maskings[index:] if later.op_type in ("Mul", "Div"))
        if (filler := masking.number * math.prod(factors)) <= max(_ABSORBING, lowest(dtype)):
            continue
        if masking.op_type == "Where" and len(maskings) == 1 and filler <= _HIDING:  # no other mask competes with it
            return (replace(masking, number=lowest(dtype)),)
        raise Left(f"{masking.step} puts {filler:g} in place of scores, which no added mask can do")
    return maskings


def _with_cleared_weights(route: Route, maskings: tuple[Masking, ...]) -> tuple[Masking, ...]:
    """Zeroing NaNs, or what the last mask hides, changes only rows that see nothing. Attention zeroes those at −inf."""
    for step in route.after:
        if step.node.op_type != "Where" or (step.entry == 2 and source(step.input(0), "IsNaN") is step.operand):
            continue
        last = maskings[-1].step if maskings else None
        if last is None or last.node.op_type != "Where" or not _selects_alike(last, step):
            raise Left(f"{step} clears weights, and not those that the last mask hides")
        maskings = (*maskings[:-1], replace(maskings[-1], number=-math.inf))
    return maskings


def _selects_alike(first: Step, second: Step) -> bool:
    conditions = {source(step.input(0), "Cast") or step.input(0) for step in (first, second)}
    return len(conditions) == 1 and first.entry == second.entry and same(dims(first.result), dims(second.operand))


def _shape_readers(route: Route, q: Operand, k: Operand, maskings: tuple[Masking, ...]) -> tuple[ir.Node, ...]:
    """Nothing may need the scores or the weights afterwards. The shape of the unmasked scores can be had without."""
    own = {(step.node, step.entry) for step in route.steps[1:]}
    own |= {(step.node, 1) for step in route.steps if step.node.op_type == "Reshape"}
    own |= {(step.node, 0) for step in route.after}  # the IsNaN of a Where
    is_plain = all(size == 1 or same([size], [wanted]) for size, wanted in zip(k.dims[:-2], q.dims, strict=False))
    readers = []
    for step in route.steps[:-1]:
        is_plain &= step.node.op_type in ("MatMul", "Mul", "Div", "Tanh", "Cast", "Identity")
        is_plain &= all(step != masking.step for masking in maskings)
        if step.result.is_graph_output():
            raise Left(f"{step.result.name!r} is also an output, and Attention stores neither scores nor weights")
        for node, entry in step.result.uses():
            if (node, entry) in own or (node.op_type in ("Shape", "IsNaN") and _serves_only(node, own)):
                continue
            if node.op_type != "Shape" or not is_plain:
                raise Left(f"{Step(node)} also uses {step.result.name!r}, which Attention does not store")
            readers.append(node)
    return tuple(readers)


def _serves_only(node: ir.Node, inputs: set[tuple[ir.Node, int]]) -> bool:
    waiting, seen = [node], {node}
    while waiting:
        for value in waiting.pop().outputs:
            if value.is_graph_output():
                return False
            users = {user for user, entry in value.uses() if (user, entry) not in inputs} - seen
            if any(user is own for user in users for own, _ in inputs):
                return False
            waiting += users
            seen |= users
    return True
