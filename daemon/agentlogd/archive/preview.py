"""What a first sync would send, for `archive init` to show."""

from collections import Counter
from dataclasses import dataclass, field

from agentlogd.archive.ledger import Ledger
from agentlogd.archive.survey import Survey
from agentlogd.core import paths, projects
from agentlogd.core.config import Config
from agentlogd.core.progress import Progress
from agentlogd.privacy.verdict import Verdict, load_privacy_rules
from agentlogd_exporters.discovery import Source

NO_PROJECT = "(no project)"


@dataclass
class Preview:
    """A database's size is shared out among its sessions."""

    bytes_by_project: Counter[str] = field(default_factory=Counter)
    withheld_files: int = 0


def make_preview(config: Config, progress: Progress) -> Preview:
    rules, ledger = load_privacy_rules(config), Ledger()
    survey = Survey(config, rules, ledger, {})
    survey.run(progress)
    verdicts, result = ledger.verdicts(rules.privacy), Preview()
    sharing: Counter[Source] = Counter(item.source for item in survey.items)
    folders = {o.session_id: o.cwd for n in ledger.notes.values() for o in n.origins[::-1] if o.cwd}
    for item in survey.items:
        origins = ledger.notes[item.path].origins
        size = item.source.size // sharing[item.source]
        is_allowed = (
            item.role == "index" or verdicts.verdict(item.provider, origins) is Verdict.ALLOWED
        )
        if is_allowed and size <= config.archive.max_source_size:
            folder = next(filter(None, (o.cwd or folders.get(o.session_id) for o in origins)), "")
            project = paths.abbreviated(projects.repository_of(folder) or folder) if folder else ""
            result.bytes_by_project[project or NO_PROJECT] += size
        else:
            result.withheld_files += 1
    return result
