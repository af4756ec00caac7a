"""In the processes that tests start, a deprecation warning that our own call causes is an error.

`conftest.py` puts this folder on PYTHONPATH. For pytest's own process, see `pyproject.toml`.
"""

import sys
import warnings

runs_our_module = any(word.startswith(("avpdn_stream", "bench.")) for word in sys.orig_argv[:4])
ours = r"(avpdn_stream|bench|tests)\b" + "|__main__" * runs_our_module
for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
    warnings.filterwarnings("error", category=category, module=ours)
