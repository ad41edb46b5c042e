"""The table of stores, and running their audits."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agentlogd.doctor.model import Audit, Concern, Finding, Fix, Rule, Severity
from agentlogd.doctor.scope import Scope
from agentlogd.doctor.stores import agents, hermes, ox
from agentlogd.doctor.stores.gormes import audit as gormes
from agentlogd.doctor.stores.leashd import audit as leashd
from agentlogd.doctor.stores.own import audit as own
from agentlogd.privacy.redaction import Redactor
from agentlogd_exporters import PROVIDERS

# Each gives one Audit for every place in which it finds its store.
STORES: dict[str, Callable[[Scope], Iterable[Audit]]] = {
    "gormes": gormes.audit,
    "leashd": leashd.audit,
    "ox": ox.audit,
    **{provider: partial(agents.audit, provider) for provider in PROVIDERS},
    "hermes": hermes.audit,
    "agentlogd": own.audit,
}

AUDIT_FAILED = Rule(
    "audit_failed",
    Severity.ERROR,
    Concern.RUNTIME,
    "the audit of this store stopped early",
    Fix.CODE,
    "This is a fault of agentlogd. Please report it, with the name of the store and of the error.",
)


@dataclass(frozen=True)
class Examination:
    stores: list[str]  # Those that were looked for.
    audits: list[Audit]

    @property
    def findings(self) -> list[Finding]:
        """The worst first."""
        return sorted(
            (finding for audit in self.audits for finding in audit.findings),
            key=lambda found: ([*Severity].index(found.severity), [*Concern].index(found.concern)),
        )

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity != Severity.INFO]


def examine(scope: Scope, only: Sequence[str] = ()) -> Examination:
    stores = [store for store in STORES if store in only or not only]
    examination = Examination(stores, [audit for name in stores for audit in _audits(name, scope)])
    redact = Redactor(scope.config.redact_patterns, []).redact
    for finding in examination.findings:
        finding.message = redact(finding.message)
    return examination


def _audits(store: str, scope: Scope) -> Iterable[Audit]:
    try:
        yield from STORES[store](scope)
    except Exception as error:  # One store must not cost the operator the others.
        audit = Audit(store, Path.home())
        # Only the type, as the text of an error can quote what was being read.
        audit.flag(AUDIT_FAILED, audit.home, detail=type(error).__name__)
        yield audit
