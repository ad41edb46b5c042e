"""agentlogd with its commit order broken on purpose: the checkpoints go first, the log after."""

import time

from agentlogd.cli.main import main
from agentlogd.export.log_writer import LogWriter

commit = LogWriter.commit


def commit_the_cache_first(ledger):
    if ledger._batch_ids:
        ledger._database.commit()
        time.sleep(0.2)  # A slow disk, so that a short run hits the gap too.
    commit(ledger)


LogWriter.commit = commit_the_cache_first
main()
