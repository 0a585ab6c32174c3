"""These tests need SGLang, and so the environment of `make test-sglang`."""

from importlib import import_module

import pytest
import torch

import xqajit
from tests.sglang.on_cpu import Missing

# isort: split
from sglang.srt.plugins import load_plugins

from tests.sglang.engines import note
from xqajit.integrations.sglang.tables import PageTables

# Gemma 4 looks these up in the CPU extension. It has torch's operations for other devices.
for name in ("qkv_rmsnorm", "rmsnorm_residual_scalar", "dual_rmsnorm_residual_scalar", "routing_post_topk"):
    setattr(torch.ops.sgl_kernel, f"gemma_{name}_cpu", Missing(name))
torch.ops.sgl_kernel.gemma4_fused_routing_cpu = Missing("fused_routing")
import_module("sglang.srt.models.gemma4_causal")._is_cpu = False
for name in ("fused_sigmoid_gating_delta_rule_update", "fused_gdn_gating"):  # Any hybrid imports these.
    setattr(torch.ops.sgl_kernel, f"{name}_cpu", Missing(name))

for name in ("entrypoints.engine", "models.registry"):  # These take seconds, which each fork would spend again.
    import_module(f"sglang.srt.{name}")
load_plugins()


class NoExperts(torch.nn.Module):
    """SGLang has no code for gpt-oss's experts without its CPU extension."""

    def __init__(self, *config, **named):
        super().__init__()

    def forward(self, x, *batch):
        return torch.zeros_like(x)


import_module("sglang.srt.models.gpt_oss").GptOssSparseMoeBlock = NoExperts


@pytest.fixture
def noted_kernels(monkeypatch):
    """Start-up only notes its kernels, and a launch compiles its own. test_serve.py loads them all."""
    program_for, start_tables = xqajit.Engine._program_for, PageTables.__init__

    def started(tables, runner):
        start_tables(tables, runner)
        note("window pool", tables._has_window_pool)

    def launched(engine, spec, arch):
        note("launched", spec)
        return program_for(engine, spec, arch)

    monkeypatch.setattr(xqajit.Engine, "preload", lambda engine, specs: note("loaded", *specs))
    monkeypatch.setattr(xqajit.Engine, "_program_for", launched)
    monkeypatch.setattr(PageTables, "__init__", started)
