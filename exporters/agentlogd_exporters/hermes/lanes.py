"""The first release's name for what is now part of `reader`. Nothing imports it."""

import sys
import warnings

from agentlogd_exporters.hermes import reader

warnings.warn(f"{__name__} is now {reader.__name__}", DeprecationWarning, stacklevel=2)
sys.modules[__name__] = reader
