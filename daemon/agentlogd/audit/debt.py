"""Migration debt: reads of missing paths for which a rule names the replacement."""

from collections.abc import Iterable
from operator import itemgetter

from agentlogd.audit.rules import Rules
from agentlogd.audit.values import Json, ratio

CONCENTRATED_FROM_PCT = 40
SCOPE_NOTE = (
    "Debt counts only those of a provider's ten most read missing repository paths that a rule "
    "covers, read with a read tool. It is a lower bound; stale_path_reads counts every one, and "
    "reads through the shell too."
)


def remediation_hints(missing: Iterable[tuple[str, int]], rules: Rules) -> list[Json]:
    hints: dict[str, Json] = {}
    for path, count in missing:
        if rule := rules.rule_for(path):
            hint = hints.setdefault(
                rule.id,
                {
                    "rule_id": rule.id,
                    "total_count": 0,
                    "matched_paths": [],
                    "canonical_targets": rule.canonical_targets,
                    "guidance": rule.guidance,
                    "reference_doc": rule.reference_doc,
                },
            )
            hint["total_count"] += count
            hint["matched_paths"].append({"path": path, "count": count})
    return sorted(hints.values(), key=itemgetter("total_count"), reverse=True)


def migration_debt(providers: dict[str, Json]) -> Json:
    reads, density = "known_migration_debt_reads", "known_migration_debt_per_1k_records"
    rows = [_debt_of(name, providers[name]) for name in sorted(providers)]
    rows.sort(key=itemgetter(density, reads, "top_migration_rule_reads"), reverse=True)
    indebted = [row for row in rows if row[reads]]
    largest = max(indebted, key=itemgetter(reads), default=None)
    return {
        "highest_density_provider": indebted[0]["provider"] if indebted else None,
        "highest_volume_provider": largest["provider"] if largest else None,
        "scope_note": SCOPE_NOTE,
        "ranked_providers": [row | {"migration_debt_rank": n} for n, row in enumerate(rows, 1)],
    }


def _debt_of(provider: str, figures: Json) -> Json:
    hints = figures["missing_repo_read_remediation_hints"]
    reads = sum(hint["total_count"] for hint in hints)
    top_reads = hints[0]["total_count"] if hints else 0
    share = ratio(top_reads, reads)
    status = "concentrated" if share >= CONCENTRATED_FROM_PCT else "mixed"
    return {
        "provider": provider,
        "known_migration_debt_reads": reads,
        "known_migration_debt_per_1k_records": ratio(reads, figures["post_records"], 1000),
        "known_migration_debt_rule_count": len(hints),
        "top_migration_rule_id": hints[0]["rule_id"] if hints else None,
        "top_migration_rule_reads": top_reads,
        "top_migration_rule_share_pct": share,
        "migration_debt_status": status if reads else "none",
        "scope_note": SCOPE_NOTE,
    }
