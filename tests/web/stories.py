"""Made-up pieces of work in made-up repositories, which any agent can be made to act out."""

from dataclasses import dataclass


@dataclass
class Say:
    text: str


@dataclass
class Read:
    file: str


@dataclass
class Grep:
    pattern: str


@dataclass
class Edit:
    file: str
    old: str
    new: str


@dataclass
class Run:
    cmd: str
    output: str = ""
    exit_code: int = 0
    seconds: int = 1


@dataclass
class Refused:
    """A command that a hook blocks, or else one that the user declines."""

    cmd: str
    by_hook: str | None = None


@dataclass
class Use:
    """A skill, or a tool of an MCP server."""

    name: str
    arguments: dict
    output: str = "ok"


@dataclass
class Delegate:
    task: str
    steps: list


@dataclass
class Story:
    repo: str
    branch: str
    prompts: list[str]  # Ways to ask for it.
    steps: list


def passing(cmd, count):
    return Run(cmd, f"{'.' * count}\n{count} passed in 4.21s", seconds=6)


def failing(cmd, test, cause):
    summary = f"=== short test summary info ===\nFAILED {test} - {cause}\n1 failed, 41 passed"
    return Run(cmd, f"=== FAILURES ===\nE   {cause}\n{summary}", 1, seconds=7)


NO_DATABASE = Run(
    "pytest -q tests/integration",
    "psycopg.OperationalError: connection to server at localhost, port 5432 failed:"
    " Connection refused",
    1,
)
FORCE_PUSH = Refused("git push --force origin main", "Force pushes to main are not allowed")
STATUS = Run("git status --short", " M README.md")

RETRIES = Story(
    "checkout",
    "fix/double-charge",
    [
        "Customers are charged twice when the payment gateway times out. Find out why and fix it",
        "A retried payment creates a second charge. Make the retry loop safe",
        "Check that refunds are not sent twice after a timeout",
    ],
    [
        Say("I'll start with how a charge is retried."),
        Grep("def charge"),
        Read("src/payments/gateway.py"),
        Delegate(
            "Find every caller that retries a charge",
            [
                Grep("retry\\("),
                Read("src/orders/submit.py"),
                Run("git log -3 --oneline -- src/payments", "4c1e9aa Retry on gateway timeouts"),
                Say("Only `submit_order` retries, and it builds a **new key** for each attempt."),
            ],
        ),
        Say(
            "The cause is in the retry loop:\n\n"
            "1. `charge()` makes a new idempotency key on **every attempt**.\n"
            "2. After a timeout the first attempt may still succeed, so the gateway sees two"
            " different charges.\n\nThe key must belong to the order:\n\n"
            '```python\nkey = f"order-{order.id}"\n```'
        ),
        Edit(
            "src/payments/gateway.py",
            "    for attempt in range(MAX_ATTEMPTS):\n        key = uuid4().hex\n",
            '    key = f"order-{order.id}"\n    for attempt in range(MAX_ATTEMPTS):\n',
        ),
        failing(
            "pytest -q tests/payments",
            "tests/payments/test_gateway.py::test_retry",
            "AssertionError: assert 2 == 1",
        ),
        Say("The fake gateway ignores the key, so it still counts two charges. I'll mend that."),
        Edit(
            "tests/payments/fakes.py",
            "        self.charges.append(amount)\n",
            "        if key not in self.seen:\n            self.seen.add(key)\n"
            "            self.charges.append(amount)\n",
        ),
        passing("pytest -q tests/payments", 42),
        NO_DATABASE,
        Run("docker compose up -d db", "Container checkout-db-1  Started", seconds=9),
        passing("pytest -q tests/integration", 17),
        Run("git commit -am 'Keep one idempotency key for an order'", "[fix 9d2b7c1] Keep one"),
        FORCE_PUSH,
        Say(
            "A retry now reuses the order's key, so the gateway charges once.\n\n"
            "| Suite | Result |\n|---|---|\n| payments | 42 passed |\n| integration | 17 passed |"
            "\n\nThe commit is not pushed yet."
        ),
    ],
)
MIGRATION = Story(
    "checkout",
    "orders-index",
    [
        "The orders page takes four seconds. Add the missing index",
        "Write a migration that splits the address into its own table",
        "Speed up the monthly revenue query",
    ],
    [
        Use("mcp__postgres__query", {"query": "EXPLAIN SELECT * FROM orders"}, "Seq Scan"),
        Read("src/orders/models.py"),
        Say("Every page load scans `orders`. An index on the customer and the date will do."),
        Edit("src/orders/models.py", "    indexes = []\n", "    indexes = [BY_CUSTOMER]\n"),
        Run("alembic revision --autogenerate -m 'Index orders'", "Generating 0042_index.py"),
        NO_DATABASE,
        Run("docker compose up -d db", "Container checkout-db-1  Started", seconds=9),
        passing("pytest -q tests/integration", 17),
        Say("The query now uses the index, and takes 12 ms."),
    ],
)
THEME = Story(
    "storefront",
    "dark-theme",
    [
        "Add a dark theme to the product pages",
        "The cart badge is unreadable on small screens",
        "Move the colours into design tokens",
        "Fix the focus order in the checkout form",
    ],
    [
        Use("Skill", {"skill": "design-tokens"}),
        Grep("#[0-9a-f]{6}"),
        Read("src/styles/tokens.css"),
        Edit("src/styles/tokens.css", "  --page: #fff;\n", "  --page: light-dark(#fff, #111);\n"),
        Read("src/components/Cart.tsx"),
        Edit("src/components/Cart.tsx", "<Badge dark>\n", '<Badge tone="accent">\n'),
        Run(
            "npm run typecheck",
            "src/components/Cart.tsx(31,14): error TS2322: Type 'string' is not assignable to"
            " type 'Tone'.",
            2,
            seconds=11,
        ),
        Edit(
            "src/components/Badge.tsx", 'type Tone = "plain"\n', 'type Tone = "plain" | "accent"\n'
        ),
        Run("npm run typecheck", seconds=10),
        Use("mcp__browser__screenshot", {"url": "http://localhost:3000/cart"}),
        Run("npm test -- --run", "Tests  88 passed (88)", seconds=14),
        Say("The pages follow the system's theme, and all colours come from `tokens.css`."),
    ],
)
UPGRADE = Story(
    "storefront",
    "upgrade-router",
    ["Upgrade the router and fix what breaks", "Remove the unused dependencies"],
    [
        Read("package.json"),
        Run("npm install router@7", "npm error ERESOLVE unable to resolve dependency tree", 1, 8),
        Refused("rm -rf node_modules package-lock.json"),
        Say("I'll keep the lock file, and raise the two packages together."),
        Edit("package.json", '"router": "^6.4.0",\n', '"router": "^7.0.0",\n'),
        Run("npm install", "changed 14 packages", seconds=21),
        Run("npm test -- --run", "Tests  88 passed (88)", seconds=14),
        STATUS,
        Say("The router is at version 7, and the tests pass."),
    ],
)
IMPORT = Story(
    "pipeline",
    "late-events",
    [
        "Last night's import dropped the late events. Why?",
        "Make the daily import safe to run twice",
        "Add a check for duplicate rows to the import",
    ],
    [
        Use("mcp__tracker__get_issue", {"query": "late events"}),
        Read("jobs/daily_import.py"),
        Run(
            "python jobs/daily_import.py --dry-run",
            "ModuleNotFoundError: No module named 'duckdb'",
            1,
        ),
        Run("uv run jobs/daily_import.py --dry-run", "18,204 rows; 312 late", seconds=19),
        Say("The window closes at midnight, and *312 events* came later."),
        Edit("jobs/daily_import.py", "GRACE = timedelta(0)\n", "GRACE = timedelta(hours=6)\n"),
        passing("uv run pytest -q", 29),
        Run("git commit -am 'Wait six hours for late events'", "[late-events 71f0e3d] Wait"),
        Say("Late events are taken in for six hours now."),
    ],
)
BACKUPS = Story(
    "infra",
    "main",
    ["Keep the database backups for 30 days", "Rotate the staging certificates"],
    [
        Grep("retention"),
        Read("modules/database/main.tf"),
        Edit("modules/database/main.tf", "  retention_days = 7\n", "  retention_days = 30\n"),
        Run("terraform validate", "Success! The configuration is valid.", seconds=3),
        Run("terraform plan", "Plan: 0 to add, 1 to change, 0 to destroy.", seconds=24),
        Refused("terraform apply -auto-approve", "Changes are applied by the pipeline only"),
        Say("The plan changes one setting. It is ready for the pipeline to apply."),
    ],
)
DOCS = Story(
    "pipeline",
    "main",
    ["Explain how the scheduler picks the next job", "Bring the README up to date"],
    [
        Read("README.md"),
        Read("scheduler/queue.py"),
        Grep("priority"),
        Read("scheduler/worker.py"),
        STATUS,
        Say("Jobs are taken by deadline, and at a tie by *priority*. See `queue.py`."),
    ],
)
STORIES = [RETRIES, MIGRATION, THEME, UPGRADE, IMPORT, BACKUPS, DOCS]
