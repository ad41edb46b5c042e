"""From what the user picked to what will be done."""

from enum import StrEnum

from msgspec import Struct

from agentlogd.core.errors import UsageError
from agentlogd.review.ledger import Raw, read_raw, session_folders
from agentlogd.review.places import Project, ledgers_of, local_recordings
from agentlogd.review.scoring import Bucket, Score
from agentlogd.review.survey import Review


class Action(StrEnum):
    REMOVE = "remove"
    REPAIR = "repair"
    REGENERATE = "regenerate"
    SKIP = "skip"


ACTIONS = {
    Bucket.REMOVAL: Action.REMOVE,
    Bucket.META_REPAIR: Action.REPAIR,
    Bucket.POOR_SUMMARY: Action.REGENERATE,
    Bucket.POOR_TITLE: Action.REGENERATE,
}


class Step(Struct):
    scored: Score
    action: Action
    why: str


def pick(review: Review, names: list[str], bucket: Bucket | None, top: int | None) -> list[Score]:
    """The sessions named, or those of a bucket. Only its bucket picks one for removal."""
    if names:
        return [_named(review, name, bucket) for name in dict.fromkeys(names)]
    buckets = [bucket] if bucket else [each for each in ACTIONS if each is not Bucket.REMOVAL]
    picked = [scored for scored in review.scores if scored.bucket in buckets]
    return sorted(picked, key=lambda scored: -scored.session.entries)[:top] if top else picked


def _named(review: Review, name: str, bucket: Bucket | None) -> Score:
    scored = next((each for each in review.scores if each.session.name == name), None)
    if scored is None:
        problem = f"{review.ledger.path} has no session named {name}"
        raise UsageError(problem, "Give whole names, as `agentlogd review` prints them.")
    if bucket and scored.bucket is not bucket:
        problem = f"{name} is in the bucket {scored.bucket}, not in {bucket}"
        raise UsageError(problem, "Leave it out. Nothing was done.")
    # A command that regenerated yesterday must not remove today, after a 404 moved the session.
    if not bucket and scored.bucket is Bucket.REMOVAL:
        problem = f"{name} can only be removed ({scored.reasons}), so nothing was done"
        raise UsageError(problem, "Leave it out, or remove it with `--bucket removal NAME`.")
    return scored


def plan_step(project: Project, scored: Score) -> Step:
    # A healthy session can only be picked by name, by someone who finds its title wrong.
    action = ACTIONS.get(scored.bucket, Action.REGENERATE)
    refusal = _refusal(scored)
    if not refusal and action is Action.REMOVE:
        refusal = _danger_of_removing(project, scored)
    if refusal:
        return Step(scored, Action.SKIP, refusal)
    return Step(scored, action, scored.reasons or "picked by name")


def _refusal(scored: Score) -> str | None:
    if scored.bucket is Bucket.DRAFT:
        return "it is a draft, still being recorded"
    if scored.bucket is Bucket.UNREADABLE:
        return "its meta.json cannot be read"
    if scored.session.name.startswith("-"):
        return "ox would take its name for an option"
    return None


def _danger_of_removing(project: Project, scored: Score) -> str | None:
    """ox removes every session whose name contains the one given, here and in the ledger."""
    name = scored.session.name
    shared = [folder for ledger in ledgers_of(project) for folder in session_folders(ledger.path)]
    for folder in [*shared, *local_recordings(project)]:
        if folder.name != name and name.casefold() in folder.name.casefold():
            return f"its name is part of {folder.name}, which ox would remove too"
        if folder.name != name:
            continue
        if (folder / ".recording.json").exists():
            return "it is still being recorded on this machine"
        if "R4" in scored.rules and read_raw(folder)[0] is Raw.CONTENT:
            return f"ox would remove {folder} too, which may be the last copy of its transcript"
    return None
