"""Where the modules and names of the first release are now. Using one of them warns."""

import warnings
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType

# Without the leading `agentlogd.`. A name that has no row of its own goes with its module.
MOVED = {
    "archive:HostHealth": "health.hosts:HostHealth",
    "archive:host_health": "health.hosts:host_health",
    "archive.layout:EXPECTED_HOSTS": "health.hosts:EXPECTED_HOSTS",
    "archive.clone": "archive.git.clone",
    "archive.copying": "archive.mirroring.copying",
    "archive.mirror": "archive.mirroring.mirror",
    "archive.native": "archive.reading.agent_files",
    "archive.remote": "archive.git.remote",
    "archive.scrub": "archive.mirroring.redaction",
    "archive.scrub:scrubber_for": "archive.mirroring.redaction:stream_redactor",
    "audit.commands": "audit.calls.commands",
    "audit.places": "audit.repository.paths",
    "audit.report:run_audit": "audit.report.building:run_audit",
    "audit.rules": "audit.repository.rules",
    "audit.rules:Rules": "audit.repository.rules:PathRules",
    "audit.shell": "core.shell",
    "core.forgotten": "privacy.forgotten",
    "core.heartbeat": "health.heartbeat",
    "core.privacy": "privacy.verdict",
    "core.redaction": "privacy.redaction",
    "core.summarizer": "summarizer",
    "core.summarizer:Call": "summarizer:InputCall",
    "core.summarizer:Entry": "summarizer:InputStep",
    "core.summarizer:Said": "summarizer:InputMessage",
    "core.summarizer.chunks": "summarizer.inputs",
    "core.summarizer.shrinking": "summarizer.shrinking",
    "doctor.model": "doctor.findings",
    "doctor.model:Rule": "doctor.findings:FindingRule",
    "doctor.processes:start_ticks": "core.processes:start_ticks",
    "doctor.stores.gormes.bolt": "agentlogd_exporters.gormes.bolt",
    "doctor.stores.leashd.places": "doctor.stores.leashd.files",
    "doctor.stores.own.audit": "doctor.stores.own.checks",
    "export.backlog": "sources.backlog",
    "export.census": "sources.listing",
    "export.entries": "export.blocks",
    "export.facts": "health.stats",
    "export.facts:read_facts": "health.stats:read_stats",
    "export.feed": "export.agent_queue",
    "export.folder": "log.folder",
    "export.helpers": "sources.process_pool",
    "export.ledger": "export.log_writer",
    "export.ledger:Ledger": "export.log_writer:LogWriter",
    "export.pairing": "export.extraction",
    "export.presence": "log.running_daemon",
    "export.presence:Presence": "log.running_daemon:RunningDaemon",
    "export.runs": "export.once",
    "export.takeover": "log.old_lines",
    "history.summaries": "history.derived",
    "history.summaries:PAGE_CHARACTERS": "history.pages:PAGE_CHARACTERS",
    "history:Call": "history:CallStep",
    "history:Said": "history:MessageStep",
    "review:Ledger": "review:OxLedger",
    "review:Session": "review:OxSession",
    "runtime.clock": "runtime.scheduler",
    "service.concerns": "health.status",
    "service.following": "log.following",
    "service.managers.base": "service.managers",
    "service.probe": "log.running_daemon",
    "service.status": "health.status",
    "service:status_page": "health.status:status_page",
    "wiki.overview": "wiki.pages",
    "wiki.session_page": "wiki.pages",
    "wiki.summaries:Account": "wiki.manifest:PageSummary",
}


def find_module(name: str) -> ModuleSpec | None:
    is_moved = name.removeprefix("agentlogd.") in MOVED
    return ModuleSpec(name, _MovedLoader(), is_package=True) if is_moved else None


def find_name(module: str, name: str) -> object:
    return getattr(*_new_place(module, name))


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        return find_name(self.__name__, name)

    def __setattr__(self, name: str, value: object) -> None:
        """A program that changes a setting, such as a limit, changes the one that is used."""
        if name.startswith("__") or isinstance(value, _MovedModule):
            vars(self)[name] = value
        else:
            setattr(*_new_place(self.__name__, name), value)


class _MovedLoader(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def _new_place(module: str, name: str) -> tuple[object, str]:
    old = module.removeprefix("agentlogd.")
    new = MOVED.get(f"{old}:{name}") or (old in MOVED and f"{MOVED[old]}:{name}")
    if not new or name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    new_module, _, new_name = (
        new if new.startswith("agentlogd") else f"agentlogd.{new}"
    ).partition(":")
    message = f"{module}.{name} is now {new_module}.{new_name}; `agentlogd.api` will not move"
    warnings.warn(message, DeprecationWarning, stacklevel=4)
    return resolve_name(new_module), new_name
