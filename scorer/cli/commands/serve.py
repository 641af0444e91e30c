"""scorer serve"""

from typing import Any

from scorer.cli.settings_options import settings_command
from scorer.settings import Settings


@settings_command()
def command(**settings: Any) -> None:
    """Run the service.

    Every flag is also a variable: --max-model-len is SCORER_MAX_MODEL_LEN. Flags that are not
    listed here go to vLLM's engine, such as --tensor-parallel-size 2.
    """
    from scorer.server.process import serve

    serve(Settings(**settings))
