"""Continuous batching for a Llama model: a paged cache, and a prefill chunk beside the decodes in each step.

    xqajit warm HuggingFaceTB/SmolLM2-135M-Instruct --dtype float16 --feature fused_append --max-q-len 16 \\
        --arch sm_90a --export bundle
    python examples/serve.py --bundle bundle "def fibonacci(n):" "The capital of France is"

With --bundle, compiling is forbidden. On a GPU one CUDA graph serves every step.
"""

import argparse
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import xqajit

PAGE_SIZE = 16
CHUNK = 16  # the most prompt tokens in one step


@dataclass
class Request:
    prompt: list[int]
    max_new_tokens: int
    generated: list[int] = field(default_factory=list)
    pages: list[int] = field(default_factory=list)
    cached: int = 0  # tokens

    @property
    def pending(self) -> list[int]:
        return (self.prompt + self.generated)[self.cached :]

    @property
    def pages_needed(self) -> int:
        return -(-(len(self.prompt) + self.max_new_tokens) // PAGE_SIZE)


class Server:
    def __init__(self, model: Any, engine: xqajit.Engine, pages: int, batch_size: int) -> None:
        self.model, self.engine, self.batch_size = model, engine, batch_size
        self.facts = xqajit.read_model(model.config)
        if self.facts.family != "llama":
            raise ValueError(f"this example runs Llama's blocks, and the model is a {self.facts.family}")
        self.caches = [
            torch.empty(
                2, pages, PAGE_SIZE, layer.num_kv_heads, layer.head_size, dtype=model.dtype, device=model.device
            )
            for layer in self.facts.layers
        ]
        self.page_count, self.free_pages = pages, list(range(pages))
        stop = model.generation_config.eos_token_id
        self.stop_tokens = stop if isinstance(stop, list) else [stop]
        # A step always reads these four, so that a graph can replay it.
        self.tokens = self.integers([0] * (CHUNK + batch_size - 1))
        self.q_offsets = self.integers([0] * (batch_size + 1))
        self.seq_lens = self.integers([0] * batch_size)
        self.page_table = self.integers([[0] * pages] * batch_size)

    def integers(self, values: list[Any]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.model.device)

    def forward(self) -> Tensor:
        """Caches the step's tokens, and returns the token that follows each sequence's last."""
        decoder = self.model.model
        x = decoder.embed_tokens(self.tokens)
        for block, layer, (k_cache, v_cache) in zip(decoder.layers, self.facts.layers, self.caches, strict=True):
            attention, normed = block.self_attn, block.input_layernorm(x)
            projections = attention.q_proj, attention.k_proj, attention.v_proj
            q, k, v = (project(normed).unflatten(-1, (-1, layer.head_size)) for project in projections)
            # One call rotates q and k, stores k and v, and attends.
            attended = xqajit.decode_attention(
                q, k_cache, v_cache, self.seq_lens, page_table=self.page_table, q_offsets=self.q_offsets,
                max_q_len=CHUNK, k_new=k, v_new=v, rope=layer.rope, scale=layer.scale, engine=self.engine,
            )  # fmt: skip
            x = x + attention.o_proj(attended.flatten(-2))
            x = x + block.mlp(block.post_attention_layernorm(x))
        return self.model.lm_head(decoder.norm(x[self.q_offsets[1:] - 1])).argmax(-1)

    def captured_forward(self) -> Callable[[], Tensor]:
        if self.model.device.type != "cuda":
            return self.forward
        self.seq_lens.zero_()
        self.forward()  # loads the kernels; with every length 0 it stores nothing
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            chosen = self.forward()

        def replay() -> Tensor:
            graph.replay()
            return chosen

        return replay

    def step(self, requests: list[Request], forward: Callable[[], Tensor]) -> None:
        """Decodes one token for every request past its prompt, and shares one chunk out among the others."""
        tokens, budget = list[int](), CHUNK
        self.seq_lens.zero_()  # a sequence of length 0 is padding
        for row, request in enumerate(requests):
            taken = request.pending[: 1 if request.generated else budget]
            budget -= 0 if request.generated else len(taken)
            tokens += taken
            request.cached += len(taken)
            self.q_offsets[row + 1 :] = len(tokens)
            self.seq_lens[row] = request.cached
            self.page_table[row, : len(request.pages)] = self.integers(request.pages)
        self.tokens[: len(tokens)] = self.integers(tokens)
        for request, token in zip(requests, forward().tolist(), strict=False):
            if not request.pending:
                request.generated.append(token)

    def finished(self, request: Request) -> bool:
        generated = request.generated
        return bool(generated) and (len(generated) == request.max_new_tokens or generated[-1] in self.stop_tokens)

    @torch.inference_mode()
    def serve(self, requests: Iterable[Request]) -> None:
        """Each turn admits what fits, takes a step, and lets go of what is finished."""
        waiting, running, forward = deque(requests), list[Request](), self.captured_forward()
        for request in waiting:
            if not request.prompt or request.max_new_tokens < 1 or request.pages_needed > self.page_count:
                room = self.page_count * PAGE_SIZE
                raise ValueError(f"a request needs a prompt and a token to generate, and must fit in {room} tokens")
        while waiting or running:
            while waiting and len(running) < self.batch_size and waiting[0].pages_needed <= len(self.free_pages):
                running.append(admitted := waiting.popleft())
                admitted.pages = [self.free_pages.pop() for _ in range(admitted.pages_needed)]
            self.step(running, forward)
            self.free_pages += [page for request in running if self.finished(request) for page in request.pages]
            running = [request for request in running if not self.finished(request)]


def main(arguments: list[str] | None = None) -> list[Request]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompts", nargs="*", default=["def fibonacci(n):", "The capital of France is"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--bundle", help="what `xqajit warm --export` wrote")
    parser.add_argument("--tokens", type=int, default=8)
    parser.add_argument("--batch-size", type=int, choices=range(1, 257), default=4, metavar="1..256")
    parser.add_argument("--pages", type=int, default=64)
    parser.add_argument("--simulate", action="store_true", help="run the cubins on the simulated H100")
    options = parser.parse_args(arguments)

    bundles = [options.bundle] if options.bundle else []
    if options.simulate:
        from benchmarks.simulator import SimulatedEngine  # which only a checkout has

        engine: xqajit.Engine = SimulatedEngine(bundles=bundles, allow_compile=not bundles)
    else:
        emulator = xqajit.Emulator("sm_90a", sm_count=1)
        engine = xqajit.Engine(bundles=bundles, allow_compile=not bundles, emulator=emulator)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float16)
    device = "cuda" if torch.cuda.is_available() and not options.simulate else "cpu"
    server = Server(model.to(device), engine, options.pages, options.batch_size)
    if bundles:  # a gap in the bundle stops us now, not in the middle of a request
        engine.preload(
            server.facts.specs(dtype="float16", page_size=PAGE_SIZE, max_q_len=CHUNK, features=["fused_append"])
        )

    requests = [Request(tokenizer.encode(prompt), options.tokens) for prompt in options.prompts]
    server.serve(requests)
    for request in requests:
        print(repr(tokenizer.decode(request.prompt + request.generated)), request.generated)
    return requests


if __name__ == "__main__":
    main()
