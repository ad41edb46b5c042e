# agentlogd's alerts. After a change, run `promtool test rules alerts_test.yml`.
#
# An agent that is not installed and a task that is off have no series, so they raise nothing.
# Ages are `time()` less a timestamp, which also grows for a textfile that is no longer renewed.
# Each `for` gives a laptop that has just woken the time to catch up.
groups:
  - name: agentlogd-export
    rules:
      - alert: AgentlogdDown
        expr: up{job="agentlogd", always_on="true"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "agentlogd on {{ $labels.instance }} does not answer. Run `agentlogd status` there."
          runbook_url: docs/runbook.md#agentlogddown

      - alert: AgentlogdExportStale
        # An export with a backlog has not finished, which is well as long as the backlog drains.
        expr: |
          time() - agentlogd_last_success_timestamp_seconds{task="export"} > 30 * 60
          unless ignoring (task)
          agentlogd_extractor_backlog_bytes < agentlogd_extractor_backlog_bytes offset 15m
        for: 20m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.provider }} on {{ $labels.instance }} is not being exported. Run `agentlogd status` there."
          runbook_url: docs/runbook.md#agentlogdexportstale

      - alert: AgentlogdBacklogNotDraining
        expr: agentlogd_extractor_backlog_bytes >= (agentlogd_extractor_backlog_bytes offset 15m > 0)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.provider }} backlog on {{ $labels.instance }} does not shrink. Check free disk space there."
          runbook_url: docs/runbook.md#agentlogdbacklognotdraining

      - alert: AgentlogdUnreadableSources
        expr: agentlogd_unreadable_sources > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Files of {{ $labels.provider }} on {{ $labels.instance }} cannot be read. `agentlogd status` there names them."
          runbook_url: docs/runbook.md#agentlogdunreadablesources

      - alert: AgentlogdUnknownRecordTypes
        expr: >
          increase(agentlogd_skipped_records_total{reason="unknown_type"}[1d]) > 0
          or increase(agentlogd_unrecognized_results_total[1d]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.provider }} on {{ $labels.instance }} may have changed its format. Upgrade agentlogd."
          runbook_url: docs/runbook.md#agentlogdunknownrecordtypes

      - alert: AgentlogdUnknownFiles
        # One or two are an editor's backup or the like.
        expr: increase(agentlogd_skipped_records_total{reason="unknown_file"}[1d]) > 4
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.provider }} on {{ $labels.instance }} writes files of an unknown kind. Upgrade agentlogd."
          runbook_url: docs/runbook.md#agentlogdunknownfiles

  - name: agentlogd-tasks
    rules:
      - alert: AgentlogdTaskFailing
        # A failed task is tried again every 15 minutes. One that reports findings has not failed.
        expr: agentlogd_task_failing == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.task }} task on {{ $labels.instance }} keeps failing. `agentlogd status` there has the next step."
          runbook_url: docs/runbook.md#agentlogdtaskfailing

      - alert: AgentlogdConfigRefused
        expr: agentlogd_config_refused == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot use its config file, and sends nothing until it is mended. `agentlogd status` there says why."
          runbook_url: docs/runbook.md#agentlogdconfigrefused

      - alert: AgentlogdArchiveSyncStale
        # Before a first success the timestamp is 0, and only the staleness gives the age.
        expr: |
          (
            time() - (agentlogd_last_success_timestamp_seconds{task="archive"} > 0)
            or agentlogd_sync_staleness_seconds{task="archive"}
          ) > 26 * 3600
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has not synced the archive for over a day. Run `agentlogd archive sync` there."
          runbook_url: docs/runbook.md#agentlogdarchivesyncstale

      - alert: AgentlogdShipStale
        expr: |
          (
            time() - (agentlogd_last_success_timestamp_seconds{task="ship"} > 0)
            or agentlogd_sync_staleness_seconds{task="ship"}
          ) > 3600
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has not shipped its log for two hours. Run `agentlogd ship` there."
          runbook_url: docs/runbook.md#agentlogdshipstale

      - alert: AgentlogdShipRefused
        expr: increase(agentlogd_ship_refused_records_total[1d]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.destination }} has refused records from {{ $labels.instance }}. Read its server's log."
          runbook_url: docs/runbook.md#agentlogdshiprefused

      - alert: AgentlogdWikiBacklog
        expr: time() - (agentlogd_wiki_backlog_oldest_timestamp_seconds > 0) > 48 * 3600
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has seen sessions wait 48 h for the wiki. Run `agentlogd wiki ingest` on the ingest host."
          runbook_url: docs/runbook.md#agentlogdwikibacklog

      - alert: AgentlogdExtractorBacklogNotDraining
        expr: agentlogd_extractor_backlog_turns >= (agentlogd_extractor_backlog_turns offset 30m > 0)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The memory extractor of {{ $labels.store }} ({{ $labels.profile }}) on {{ $labels.instance }} is not catching up. Run `agentlogd doctor` there."
          runbook_url: docs/runbook.md#agentlogdextractorbacklognotdraining

      - alert: AgentlogdDoctorErrors
        # While there is an error, doctor runs every 15 minutes. So a second run has confirmed it.
        expr: agentlogd_doctor_findings{severity="error"} > 0
        for: 20m
        labels:
          severity: critical
        annotations:
          summary: "doctor finds errors in {{ $labels.store }} on {{ $labels.instance }}. Run `agentlogd doctor --store {{ $labels.store }}` there."
          runbook_url: docs/runbook.md#agentlogddoctorerrors

      - alert: AgentlogdOverBudget
        # Only a host whose config has `daily_budget_usd` has the second series.
        expr: |
          sum without (provider, period) (agentlogd_cost_usd{period="today"})
          > agentlogd_daily_budget_usd
        labels:
          severity: warning
        annotations:
          summary: 'Agents on {{ $labels.instance }} have cost ${{ $value | printf "%.2f" }} today, which is over the budget. Run `agentlogd usage --since today --by session` there.'
          runbook_url: docs/runbook.md#agentlogdoverbudget

      - alert: AgentlogdSessionWaiting
        # Only for a target that has the label notify_on_wait="true".
        expr: agentlogd_longest_wait_seconds{notify_on_wait="true"} > 10 * 60
        labels:
          severity: info
        annotations:
          summary: "An agent on {{ $labels.instance }} has been waiting for you for 10 minutes. Run `agentlogd now` there."
          runbook_url: docs/runbook.md#agentlogdsessionwaiting

  # Every host of an archive reports on all of them, so these are merged by `host`.
  - name: agentlogd-hosts
    rules:
      - alert: AgentlogdHostSilent
        # Counted up to the latest sync, and not to now: hosts that could not look know nothing.
        expr: |
          scalar(max(agentlogd_last_success_timestamp_seconds{task="archive"}))
            - max by (host) (agentlogd_host_heartbeat_timestamp_seconds)
          > max by (host) (agentlogd_host_max_silence_seconds)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Host {{ $labels.host }} has stopped reporting to the archive. Run `agentlogd status` there."
          runbook_url: docs/runbook.md#agentlogdhostsilent

      - alert: AgentlogdHostProblems
        # Only the newest copy of a heartbeat counts, and not the last words of a retired host.
        expr: |
          max by (host, kind) (
            agentlogd_host_problems
            and ignoring (kind)
            topk by (host) (1, agentlogd_host_heartbeat_timestamp_seconds > time() - 26 * 3600)
          ) > 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "Host {{ $labels.host }} reports {{ $labels.kind }}. Run `agentlogd status` there."
          runbook_url: docs/runbook.md#agentlogdhostproblems
