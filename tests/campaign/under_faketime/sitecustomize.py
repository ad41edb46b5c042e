"""Under libfaketime, `time.sleep` fails with EINVAL. Waiting in `select` works."""

import select
import time

time.sleep = lambda seconds: select.select([], [], [], seconds)
