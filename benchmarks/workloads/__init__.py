"""Each public function of these modules is a workload.

It takes `wrap`, which it applies to whatever a user would hand to torch.compile, builds its data,
and returns `step`, which does one unit of work and returns the results to be checked.
"""

from collections.abc import Callable
from typing import Any

Wrap = Callable[[Any], Any]
Step = Callable[[], Any]
