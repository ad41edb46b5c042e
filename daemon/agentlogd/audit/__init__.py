"""The provider audit: what each agent does in a repository. `docs/guides/audit.md` describes it."""

from agentlogd.core.config import Config
from agentlogd.core.tasks import TaskResult

__all__ = ["audit_repositories"]


def audit_repositories(config: Config) -> TaskResult:
    """The scheduled task: export and audit each of the configured repositories that is due."""
    from agentlogd.audit.schedule import audit_due  # Loads the shell parser and the templates.

    return audit_due(config)
