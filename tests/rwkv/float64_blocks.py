"""RWKV6's blocks in float64, a token at a time, and random weights for them."""

import numpy as np

from xqajit import ChannelMixWeights, TimeMixWeights, dtypes

HEADS, SIZE = 2, 32
CHANNELS = HEADS * SIZE


def _drawn(dtype, **shapes):
    rng = np.random.default_rng(1)
    spread = {name: 0.5 if len(shape) == 1 else shape[-1] ** -0.5 for name, shape in shapes.items()}
    return {name: rng.normal(0, spread[name], shape).astype(dtypes.NUMPY[dtype]) for name, shape in shapes.items()}


def time_weights(dtype="float32", qrwkv=False, kv_heads=HEADS, biases=False, rank=8):
    c, kv = CHANNELS, kv_heads * SIZE
    shapes = {"lerp_x": (c,), "lerp": (5, c), "mix_down": (5 * rank, c), "mix_up": (5, c, rank), "decay": (c,)}
    shapes |= {"decay_down": (rank, c), "decay_up": (c, rank), "key": (kv, c), "value": (kv, c)}
    shapes |= dict.fromkeys(("receptance", "gate", "output"), (c, c))
    shapes |= {} if qrwkv else {"bonus": (HEADS, SIZE), "norm_weight": (c,), "norm_bias": (c,)}
    shapes |= {"receptance_bias": (c,), "key_bias": (kv,), "value_bias": (kv,)} if biases else {}
    return TimeMixWeights(**_drawn(dtype, **shapes))


def channel_weights(dtype="float32", hidden=100):
    c = CHANNELS
    shapes = {"key": (hidden, c), "value": (c, hidden), "receptance": (c, c)}
    return ChannelMixWeights(**_drawn(dtype, lerp_key=(c,), lerp_receptance=(c,), **shapes))


def _wide(weights):
    return {name: np.array(value).astype(np.float64) for name, value in vars(weights).items() if value is not None}


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def time_mix(tokens, weights, previous, state):
    """One sequence's output and its new recurrent state."""
    p, state, rows = _wide(weights), state.astype(np.float64), []
    for x in tokens.astype(np.float64):
        step, previous = previous.astype(np.float64) - x, x
        low = np.tanh(p["mix_down"] @ (x + step * p["lerp_x"])).reshape(5, -1)
        xw, xk, xv, xr, xg = (x + step * (p["lerp"][m] + p["mix_up"][m] @ low[m]) for m in range(5))
        r, k, v = (
            (p[name] @ mixed + p.get(f"{name}_bias", 0)).reshape(-1, SIZE)
            for name, mixed in [("receptance", xr), ("key", xk), ("value", xv)]
        )
        w = np.exp(-np.exp(p["decay"] + p["decay_up"] @ np.tanh(p["decay_down"] @ xw))).reshape(HEADS, SIZE)
        g, y = p["gate"] @ xg, []
        for head in range(HEADS):
            shared = head * len(k) // HEADS
            if "bonus" in p:
                news = np.outer(k[shared], v[shared])
                read = r[head] @ (state[head] + np.diag(p["bonus"][head]) @ news)
                state[head] = np.diag(w[head]) @ state[head] + news
                y.append((read - read.mean()) / np.sqrt(read.var() + 64e-5))
            else:
                state[head] = np.diag(w[head]) @ state[head] + np.outer(k[shared] * (1 - w[head]), v[shared])
                y.append(r[head] @ state[head] / np.sqrt(SIZE))
        y = np.concatenate(y)
        rows.append(p["output"] @ (_sigmoid(g) * (g * (y * p["norm_weight"] + p["norm_bias"]) if "bonus" in p else y)))
    return np.reshape(rows, tokens.shape), state


def channel_mix(tokens, weights, previous):
    p, x = _wide(weights), tokens.astype(np.float64)
    step = np.vstack([previous.astype(np.float64), x])[:-1] - x
    hidden = np.maximum((x + step * p["lerp_key"]) @ p["key"].T, 0) ** 2
    return _sigmoid((x + step * p["lerp_receptance"]) @ p["receptance"].T) * (hidden @ p["value"].T)
