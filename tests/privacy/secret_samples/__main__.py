from agentlogd.privacy.redaction import Redactor
from tests.privacy.secret_samples import FILLINGS, SETS, altered, count, missed

for name in SETS:
    for find, part in ((missed, "secrets"), (altered, "harmless")):
        wrong, total = find(name, Redactor().redact), count(f"{name}_{part}")
        print(f"{name}: {total // FILLINGS} {part}, {len(wrong) / total:.1%} {find.__name__}")
        for text in dict.fromkeys(wrong):
            print(f"    {text!r}")
