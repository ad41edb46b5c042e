"""agentlogd with its commit order broken on purpose: the checkpoints go first, the log after."""

import time

from agentlogd.cli.main import main
from agentlogd.export.log_writer import LogWriter

begin, commit = LogWriter.__init__, LogWriter.commit


def begin_and_keep_the_cache(writer, folder, database, *others, **named):
    writer.cache = database
    begin(writer, folder, database, *others, **named)


def commit_the_cache_first(writer):
    if writer.cache.in_transaction:
        writer.cache.commit()
        time.sleep(0.2)  # A slow disk, so that a short run hits the gap too.
    commit(writer)


LogWriter.__init__, LogWriter.commit = begin_and_keep_the_cache, commit_the_cache_first
main()
