"""These tests need vLLM, and so the environment of `make test-vllm`."""

import logging
import os

os.environ |= {
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_USE_V2_MODEL_RUNNER": "0",  # Triton's interpreter makes V2 slower, so a test asks for it
    "TRITON_INTERPRET": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}

import pytest
import transformers
from vllm import LLM
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.plugins import load_general_plugins

import tests.vllm.on_cpu  # noqa: F401
from xqajit.integrations.serving.calls import process_engine

load_general_plugins()

SMALL = {
    "dtype": "float16",
    "block_size": 16,
    "max_model_len": 128,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 24,
    "kv_cache_memory_bytes": 4 << 20,
    "skip_tokenizer_init": True,
    "enforce_eager": True,
    "max_logprobs": -1,
    "compilation_config": {"custom_ops": ["none"]},
    "kernel_config": {"enable_jit_warmup": False},
}


@pytest.fixture(scope="session", autouse=True)
def _own_folder(tmp_path_factory):
    os.environ["VLLM_CACHE_ROOT"] = os.environ["TRITON_HOME"] = str(tmp_path_factory.mktemp("vllm"))


@pytest.fixture(autouse=True)
def _own_model_type(monkeypatch):
    """vLLM reads DeepSeek V3.2 with V3's class, and renames that for good. A later V3 would be saved as a V3.2."""
    monkeypatch.setattr(transformers.DeepseekV3Config, "model_type", "deepseek_v3")


@pytest.fixture
def runner_v2(monkeypatch):
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "1")


@pytest.fixture
def log(caplog, monkeypatch):
    """vLLM keeps its records from the root logger, and replaces the handlers when an engine starts."""
    monkeypatch.setattr(logging.getLogger("vllm.xqajit"), "callHandlers", caplog.handler.handle)
    caplog.set_level(logging.INFO, "vllm.xqajit")
    return caplog


@pytest.fixture
def start(monkeypatch):
    """Starts vLLM's engine with no kernel in memory. Once it is up, fetching another fails the test."""

    engines = []

    def start(folder, backend="XQAJIT", **options):
        process_engine.cache_clear()
        llm = LLM(str(folder), attention_backend=backend, **SMALL | options)
        engines.append(llm.llm_engine.engine_core)
        monkeypatch.setattr(process_engine()._supply, "fetch", lambda order: pytest.fail(f"a request needs {order}"))
        return llm

    yield start
    while engines:  # one that is collected later would take the next test's process groups with it
        engines.pop().shutdown()
    cleanup_dist_env_and_memory()
