from functools import cache

from xqajit import dtypes
from xqajit.jit.arch import Arch
from xqajit.jit.op import Plan
from xqajit.ops.recurrent import tiling
from xqajit.ops.recurrent.batch import Sequences
from xqajit.ops.recurrent.blocks import Chunks, Segments, States, Tokens
from xqajit.ops.recurrent.spec import RecurrentSpec
from xqajit.runtime.params import Params


@cache
def plan(spec: RecurrentSpec, arch: Arch) -> Plan:
    shape = spec.shape()
    params = Params(Tokens, States, Sequences, Chunks, *[Segments] * (spec.part == "scan"), *shape.gate_blocks)
    choices: dict[str, object] = {"columns": tiling.columns(shape)}
    context = vars(shape) | choices | {"types": dtypes.FLOATS, "slot_for_each_draft": True}
    threads, shared_bytes = tiling.column_threads(shape), 0
    if spec.has_chunks:
        chunking = tiling.chunking(spec, arch)
        choices |= {"family": chunking.family, "chunk_tokens": chunking.chunk_tokens, "stages": chunking.stages}
        context |= {"chunking": chunking, "most_block_heads": tiling.MOST_BLOCK_HEADS}
        context |= {"shortest_chunked": tiling.SHORTEST_CHUNKED}
        context |= {"fewest_segments": tiling.FEWEST_SEGMENTS, "most_sequence_cuts": tiling.MOST_CUTS}
        if spec.part == "chunks":
            threads, shared_bytes = 2 * chunking.chunk_tokens, chunking.input_bytes
        elif spec.part == "scan":
            threads = chunking.teams * threads + tiling.LOADER_THREADS
            shared_bytes = chunking.stages * chunking.stage_bytes
    entry = f"xqajit_{shape.name}" + f"_{spec.part}" * (spec.part != "tokens")
    return Plan(f"recurrent/{spec.part}.cu", entry, params, threads, context, shared_bytes, choices)
