"""Greedy generation through transformers, with every attention layer on xqajit's kernels.

    python examples/generate.py --prompt "def fibonacci(n):" --tokens 20

Without a GPU the same kernels run on the emulator, which is far slower.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import xqajit


def main(arguments: list[str] | None = None) -> list[int]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="def fibonacci(n):")
    parser.add_argument("--tokens", type=int, default=20)
    options = parser.parse_args(arguments)

    # The emulator serves only arrays on the host, and is quickest with one SM.
    xqajit.integrations.transformers.register(xqajit.Engine(emulator=xqajit.Emulator(sm_count=1)))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float16, attn_implementation="xqajit")

    prompt = tokenizer(options.prompt, return_tensors="pt").input_ids.to(device)
    sequence = model.to(device).generate(prompt, max_new_tokens=options.tokens, do_sample=False)[0]
    generated = sequence[prompt.shape[1] :].tolist()
    print(tokenizer.decode(sequence))
    print("tokens:", generated)
    return generated


if __name__ == "__main__":
    main()
