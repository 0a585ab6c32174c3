"""The packed cache formats in NumPy, for references and sample data."""

import ml_dtypes
import numpy as np

from xqajit.ops.cache_formats import NVFP4_BLOCK, RECORD_BYTES, RECORD_GROUP, RECORD_LATENT, RECORD_ROTARY

_E4M3, _E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn
_ROTARY_AT = RECORD_BYTES - 2 * RECORD_ROTARY


def pack_records(tokens: np.ndarray) -> np.ndarray:
    """Packs `[..., 576]` or `[..., 512]` as fp8_ds_mla. A NaN makes its whole group NaN."""
    leading = tokens.shape[:-1]
    groups = tokens[..., :RECORD_LATENT].astype(np.float32).reshape(*leading, -1, RECORD_GROUP)
    least = np.maximum(np.abs(groups).max(-1, keepdims=True) / np.float32(448), 1e-4)
    scales = np.exp2(np.ceil(np.log2(least, dtype=np.float64))).astype(np.float32)
    codes = np.clip(groups / scales, -448, 448).astype(_E4M3)
    rotary = np.zeros((*leading, RECORD_ROTARY), ml_dtypes.bfloat16)
    rotary[..., : tokens.shape[-1] - RECORD_LATENT] = tokens[..., RECORD_LATENT:].astype(np.float32)
    return np.concatenate([part.reshape(*leading, -1).view(np.uint8) for part in (codes, scales, rotary)], -1)


def unpack_records(records: np.ndarray) -> np.ndarray:
    """Unpacks fp8_ds_mla records to float64 `[..., 576]`."""
    parts = zip(
        np.split(records, [RECORD_LATENT, _ROTARY_AT], -1), (_E4M3, np.float32, ml_dtypes.bfloat16), strict=True
    )
    with np.errstate(invalid="ignore"):
        codes, scales, rotary = (part.copy().view(dtype).astype(np.float64) for part, dtype in parts)
        return np.concatenate([codes * scales.repeat(RECORD_GROUP, -1), rotary], -1)


def pack_nvfp4(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the data and the block scales, both uint8, of values that are already divided by the cache's scale."""
    blocks = values.astype(np.float64).reshape(*values.shape[:-1], values.shape[-1] // NVFP4_BLOCK, NVFP4_BLOCK)
    scales = np.minimum(np.abs(blocks).max(-1, keepdims=True) / 6, 448).astype(_E4M3)
    units = scales.astype(np.float64)
    ratios = np.divide(blocks, units, out=np.zeros_like(blocks), where=units > 0)
    codes = ratios.clip(-6, 6).astype(_E2M1).view(np.uint8).reshape(values.shape)
    return codes[..., ::2] | codes[..., 1::2] << 4, scales[..., 0].view(np.uint8)


def unpack_nvfp4(data: np.ndarray, block_scales: np.ndarray) -> np.ndarray:
    """Unpacks NVFP4 to float64, without the cache's scale."""
    codes = np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], 2 * data.shape[-1])
    return codes.view(_E2M1).astype(np.float64) * block_scales.view(_E4M3).astype(np.float64).repeat(NVFP4_BLOCK, -1)
