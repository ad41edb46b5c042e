"""ox ledgers: how each session is stored, and the cache-only invariant.

The quality of the summaries is the business of `agentlogd review`.
"""

from collections.abc import Iterator

from agentlogd.core.paths import abbreviated
from agentlogd.core.units import format_count
from agentlogd.doctor.findings import Area, FindingRule, Fix, StoreReport, shell
from agentlogd.doctor.scope import Scope
from agentlogd.review import (
    OxLedger,
    OxSession,
    Raw,
    find_ledgers,
    read_sessions,
    systemic_empty_titles,
)

RESTORE_POINTER = (
    "If the last commit has the right pointer, restore it. Otherwise find the commit that has, "
    "with `git log`."
)

RAW_IN_PLACE = Area.DATA.error(
    "raw_in_place",
    "raw.jsonl holds the transcript, so the next commit would break its link to LFS",
    Fix.APPROVAL,
    f"Run nothing that commits in the ledger, and keep a copy outside it. {RESTORE_POINTER}",
)
RAW_EMPTY = Area.DATA.warning(
    "raw_empty", "raw.jsonl is empty where its pointer should be", Fix.APPROVAL, RESTORE_POINTER
)
RAW_MISSING = Area.DATA.warning(
    "raw_missing", "raw.jsonl is in the manifest, but not on disk", Fix.APPROVAL, RESTORE_POINTER
)
POINTER_MISMATCH = Area.DATA.warning(
    "pointer_mismatch",
    "the pointer and the manifest name different transcripts",
    Fix.DATA,
    "See in the ledger's history which of the two was changed.",
)
CACHE_MISMATCH = Area.DATA.warning(
    "cache_mismatch",
    "the cached transcript is not the one that the ledger names, by size or SHA-256",
    Fix.APPROVAL,
    "Move the cached copy away, then download it again from inside the project.",
)
FAILURE_STUB = Area.QUALITY.warning(
    "failure_stub",
    "a failure text stands in the place of its title or summary",
    Fix.APPROVAL,
    "From inside the project, see what `review apply` would do. The old text stays in git.",
)
UNREADABLE = Area.DATA.error(
    "unreadable",
    "a file of the session is missing or cannot be read",
    Fix.DATA,
    "Look for a merge conflict in it, or for a good version in the ledger's history.",
)
SYSTEMIC_EMPTY_TITLES = Area.QUALITY.warning(
    "systemic_empty_titles",
    "over half of the sessions have no title",
    Fix.CODE,
    "This points to a fault in ox. Upgrade it before you regenerate any summary.",
)


def check_store(scope: Scope) -> Iterator[StoreReport]:
    for ledger in find_ledgers(scope.folders):
        report = StoreReport("ox", ledger.path)
        with report.checking(ledger.path, "manifests, summaries, pointers and cached transcripts"):
            _check_ledger(report, ledger, scope)
        yield report


def _check_ledger(report: StoreReport, ledger: OxLedger, scope: Scope) -> None:
    sessions = read_sessions(ledger.path)
    for session in sessions:
        _check_session(report, ledger, session, scope)
    if untitled := systemic_empty_titles(sessions):
        report.flag(SYSTEMIC_EMPTY_TITLES, ledger.path, detail=f"{untitled:,} of them")
    counts = {
        "sessions": len(sessions),
        "drafts": sum(session.is_draft for session in sessions),
        "cached": sum(session.is_cached for session in sessions),
        "raw_not_pointer": sum(session.raw.displaces_pointer for session in sessions),
    }
    report.counts[str(ledger.path)] = {**counts}
    if ledger.project:
        report.summary["project"] = abbreviated(ledger.project.folder)
    drafts = format_count(counts["drafts"], "draft")
    report.summary["sessions"] = f"{len(sessions):,} ({drafts}, {counts['cached']:,} cached)"
    report.summary["invariant"] = (
        f"transcripts that are not pointers: {counts['raw_not_pointer']:,}"
    )


def _check_session(report: StoreReport, ledger: OxLedger, session: OxSession, scope: Scope) -> None:
    def flag(rule: FindingRule, found: bool, *commands: str, detail: str = "") -> None:
        report.flag(rule, session.folder, found, detail, commands)

    # Outside the ledger, where no commit can pick it up.
    backup_folder = '"$(mktemp -d ~/ox-backup.XXXXXX)"'
    raw = session.folder / "raw.jsonl"
    inside = session.folder.relative_to(ledger.path)
    git = ("git", "-C", ledger.path)
    restore = f"GIT_LFS_SKIP_SMUDGE=1 {shell(*git, 'checkout', 'HEAD', '--', inside / raw.name)}"
    history = shell(*git, "log", "--oneline", "--", inside)

    keep_and_restore = f"{shell('cp', '-p', raw)} {backup_folder} && {restore}"
    flag(RAW_IN_PLACE, session.raw is Raw.CONTENT, keep_and_restore)
    flag(RAW_EMPTY, session.raw is Raw.EMPTY, restore)
    flag(RAW_MISSING, session.raw_is_lost, restore)
    flag(POINTER_MISMATCH, session.pointer_differs, history)
    flag(
        CACHE_MISMATCH,
        session.is_cached and not session.cache_is_intact(),
        f"{shell('mv', session.cache_file)} {backup_folder}",
        shell("ox", "session", "download", session.name),
    )
    regenerate = shell(*scope.program, "review", "apply", session.name)
    flag(FAILURE_STUB, session.has_failure_stub, regenerate)
    unreadable = session.unreadable_files
    flag(UNREADABLE, bool(unreadable), history, detail=", ".join(unreadable))
