"""What `forks.py` imports once, with the variables that a service would have set by then."""

import gc
import importlib
import operator

from scorer.engine.vllm.launch import set_environment
from scorer.settings import Settings

set_environment(Settings())
for name in ("vllm.v1.engine.async_llm", "vllm.v1.worker.cpu_worker", "scorer.server.process"):
    importlib.import_module(name)
# Or vLLM would import itself again for each architecture that this machine has not yet seen.
importlib.import_module("vllm.model_executor.models.registry")._run_in_subprocess = operator.call
gc.freeze()  # Or each fork's first collection would copy most of these pages.
