# promtool test rules alerts_test.yml
#
# Time starts at 0, so a timestamp of 0+60x99 at an interval of 1m is one that is always fresh.
# Each case lists all that is firing, so it also shows that no other alert does.
rule_files:
  - alerts.yml
evaluation_interval: 5m

tests:
  - name: a healthy, idle host raises nothing
    interval: 5m
    input_series:
      - { series: 'up{job="agentlogd", always_on="true"}', values: 1x720 }
      - { series: 'agentlogd_last_success_timestamp_seconds{task="export", provider="codex"}', values: 0+300x720 }
      - { series: 'agentlogd_last_success_timestamp_seconds{task="archive"}', values: 0+300x720 }
      - { series: 'agentlogd_extractor_backlog_bytes{provider="codex"}', values: 0x720 }
      - { series: 'agentlogd_unreadable_sources{provider="codex"}', values: 0x720 }
      - { series: 'agentlogd_skipped_records_total{provider="codex", reason="unknown_type"}', values: 7x720 }
      - { series: 'agentlogd_skipped_records_total{provider="codex", reason="malformed"}', values: 0+1x720 }
      - { series: 'agentlogd_task_failing{task="doctor"}', values: 0x720 }
      - { series: 'agentlogd_doctor_findings{store="gormes", severity="error"}', values: 0x720 }
      - { series: 'agentlogd_doctor_findings{store="gormes", severity="warning"}', values: 3x720 }
      - { series: 'agentlogd_extractor_backlog_turns{store="gormes", profile="default"}', values: 0x720 }
      - { series: agentlogd_wiki_backlog_oldest_timestamp_seconds, values: 0x720 }
      - { series: 'agentlogd_host_heartbeat_timestamp_seconds{host="a"}', values: 0+300x720 }
      - { series: 'agentlogd_host_max_silence_seconds{host="a"}', values: 93600x720 }
      - { series: 'agentlogd_host_problems{host="a", kind="failing_tasks"}', values: 0x720 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS[60h])', eval_time: 60h, exp_samples: [] }

  - name: only a machine that is always on can be down
    interval: 5m
    input_series:
      - { series: 'up{job="agentlogd", instance="server", always_on="true"}', values: 1 0x9 }
      - { series: 'up{job="agentlogd", instance="laptop"}', values: 1 0x9 }
    alert_rule_test:
      - alertname: AgentlogdDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: agentlogd, instance: server, always_on: "true", severity: critical }
            exp_annotations:
              summary: agentlogd on server does not answer. Run `agentlogd status` there.
              runbook_url: docs/runbook.md#agentlogddown

  - name: a textfile that is no longer renewed is stale, though its staleness stands still
    interval: 5m
    input_series:
      - { series: 'agentlogd_last_success_timestamp_seconds{task="export", provider="pi"}', values: 60x24 }
      - { series: 'agentlogd_sync_staleness_seconds{task="export", provider="pi"}', values: 0x24 }
      - { series: 'agentlogd_extractor_backlog_bytes{provider="pi"}', values: 0x24 }
    promql_expr_test:
      - { expr: &firing 'count without (alertstate, severity) (ALERTS{alertstate="firing"})', eval_time: 45m, exp_samples: [] }
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="AgentlogdExportStale", task="export", provider="pi"}', value: 1 }

  - name: a laptop that slept for a day and a half has time to catch up
    interval: 5m
    input_series:
      - { series: 'agentlogd_last_success_timestamp_seconds{task="export", provider="pi"}', values: 1 _x432 1 1 1 130800+300x24 }
      - { series: 'agentlogd_last_success_timestamp_seconds{task="archive"}', values: 1 _x432 1x8 132600x18 }
      - { series: 'agentlogd_task_failing{task="archive"}', values: 0 _x432 1x8 0x18 }
      - { series: 'agentlogd_host_heartbeat_timestamp_seconds{host="server"}', values: 1 _x432 1x8 132000x18 }
      - { series: 'agentlogd_host_max_silence_seconds{host="server"}', values: 93600 _x432 93600x27 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[40h])', eval_time: 38h, exp_samples: [] }

  - name: a long first import is well, and a backlog that stands still is not
    interval: 5m
    input_series:
      - { series: 'agentlogd_last_success_timestamp_seconds{task="export", provider="codex"}', values: 0x24 }
      - { series: 'agentlogd_extractor_backlog_bytes{provider="codex"}', values: 9000-100x24 }
      - { series: 'agentlogd_extractor_backlog_bytes{provider="gemini"}', values: 0 9 0 9 0 9 0 9 0 9 0 9 0 9 0 9 0 9 0 9 0 9 0 9 0 }
      - { series: 'agentlogd_extractor_backlog_bytes{provider="hermes"}', values: 500x24 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - { labels: '{alertname="AgentlogdBacklogNotDraining", provider="hermes"}', value: 1 }

  - name: unreadable sources, unknown types and unknown files
    interval: 5m
    input_series:
      - { series: 'agentlogd_unreadable_sources{provider="hermes"}', values: 0 2x11 }
      - { series: 'agentlogd_unreadable_sources{provider="cursor"}', values: 0x10 1 1 }
      - { series: 'agentlogd_skipped_records_total{provider="codex", reason="unknown_type"}', values: 0 0 1x10 }
      - { series: 'agentlogd_skipped_records_total{provider="codex", reason="unknown_file"}', values: 0 0 1x10 }
      - { series: 'agentlogd_skipped_records_total{provider="gemini", reason="unknown_file"}', values: 0+1x12 }
      - { series: 'agentlogd_unrecognized_results_total{provider="pi"}', values: 0 0 1x10 }
      - { series: 'agentlogd_unrecognized_results_total{provider="claude"}', values: 3x12 }
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="AgentlogdUnreadableSources", provider="hermes"}', value: 1 }
          - { labels: '{alertname="AgentlogdUnknownRecordTypes", provider="codex", reason="unknown_type"}', value: 1 }
          - { labels: '{alertname="AgentlogdUnknownRecordTypes", provider="pi"}', value: 1 }
          - { labels: '{alertname="AgentlogdUnknownFiles", provider="gemini", reason="unknown_file"}', value: 1 }

  - name: a task that keeps failing, and an extractor that does not catch up
    interval: 5m
    input_series:
      - { series: 'agentlogd_task_failing{task="index"}', values: 1x24 }
      - { series: 'agentlogd_task_failing{task="archive"}', values: 0x18 1x5 }
      - { series: 'agentlogd_extractor_backlog_turns{store="gormes", profile="stuck"}', values: 40+1x24 }
      - { series: 'agentlogd_extractor_backlog_turns{store="gormes", profile="draining"}', values: 90-1x24 }
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - { labels: '{alertname="AgentlogdTaskFailing", task="index"}', value: 1 }
          - { labels: '{alertname="AgentlogdExtractorBacklogNotDraining", store="gormes", profile="stuck"}', value: 1 }

  - name: a config that stays broken
    interval: 5m
    input_series:
      - { series: 'agentlogd_config_refused{instance="broken"}', values: 1x6 }
      - { series: 'agentlogd_config_refused{instance="mended"}', values: 1 1 0x4 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="AgentlogdConfigRefused", instance="broken"}', value: 1 }

  - name: an error that doctor finds fires until it is repaired, but not if one run alone saw it
    interval: 5m
    input_series:
      - { series: 'agentlogd_doctor_findings{instance="server", store="gormes", severity="error"}', values: 1x8 0x4 }
      - { series: 'agentlogd_doctor_findings{instance="server", store="leashd", severity="error"}', values: 0 0 0 1 1 1 1 0x6 }
    alert_rule_test:
      - alertname: AgentlogdDoctorErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: server, store: gormes, severity: critical }
            exp_annotations:
              summary: doctor finds errors in gormes on server. Run `agentlogd doctor --store gormes` there.
              runbook_url: docs/runbook.md#agentlogddoctorerrors
      - { alertname: AgentlogdDoctorErrors, eval_time: 1h, exp_alerts: [] }

  - name: an archive that is not synced, and sessions that wait for the wiki
    interval: 5m
    input_series:
      - { series: 'agentlogd_last_success_timestamp_seconds{instance="stopped", task="archive"}', values: 60x600 }
      - { series: 'agentlogd_last_success_timestamp_seconds{instance="never", task="archive"}', values: 0x600 }
      - { series: 'agentlogd_sync_staleness_seconds{instance="never", task="archive"}', values: 0+300x600 }
      - { series: 'agentlogd_last_success_timestamp_seconds{instance="new", task="archive"}', values: _x570 0x30 }
      - { series: 'agentlogd_sync_staleness_seconds{instance="new", task="archive"}', values: _x570 0+300x30 }
      - { series: 'agentlogd_wiki_backlog_oldest_timestamp_seconds{instance="behind"}', values: 60x600 }
      - { series: 'agentlogd_wiki_backlog_oldest_timestamp_seconds{instance="busy"}', values: 60+200x600 }
    promql_expr_test:
      - { expr: *firing, eval_time: 26h, exp_samples: [] }
      - expr: *firing
        eval_time: 50h
        exp_samples:
          - { labels: '{alertname="AgentlogdArchiveSyncStale", instance="stopped", task="archive"}', value: 1 }
          - { labels: '{alertname="AgentlogdArchiveSyncStale", instance="never", task="archive"}', value: 1 }
          - { labels: '{alertname="AgentlogdWikiBacklog", instance="behind"}', value: 1 }

  - name: shipping that has stopped, and records that were refused
    interval: 5m
    input_series:
      - { series: 'agentlogd_last_success_timestamp_seconds{instance="stopped", task="ship"}', values: 60x40 }
      - { series: 'agentlogd_last_success_timestamp_seconds{instance="well", task="ship"}', values: 1+300x40 }
      - { series: 'agentlogd_ship_refused_records_total{instance="well", destination="otel"}', values: 0x20 3x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 90m, exp_samples: [] }
      - expr: *firing
        eval_time: 3h
        exp_samples:
          - { labels: '{alertname="AgentlogdShipStale", instance="stopped", task="ship"}', value: 1 }
          - { labels: '{alertname="AgentlogdShipRefused", instance="well", destination="otel"}', value: 1 }

  - name: a day's cost of all agents is held against the budget, until midnight
    interval: 5m
    input_series:
      - { series: 'agentlogd_cost_usd{instance="over", provider="claude", period="today"}', values: 30x12 0x12 }
      - { series: 'agentlogd_cost_usd{instance="over", provider="codex", period="today"}', values: 25x12 0x12 }
      - { series: 'agentlogd_daily_budget_usd{instance="over"}', values: 50x25 }
      - { series: 'agentlogd_cost_usd{instance="under", provider="codex", period="today"}', values: 49x25 }
      - { series: 'agentlogd_cost_usd{instance="under", provider="codex", period="month"}', values: 900x25 }
      - { series: 'agentlogd_daily_budget_usd{instance="under"}', values: 50x25 }
      - { series: 'agentlogd_cost_usd{instance="no budget", provider="codex", period="today"}', values: 900x25 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="AgentlogdOverBudget", instance="over"}', value: 1 }
      - { expr: *firing, eval_time: 2h, exp_samples: [] }

  - name: a long wait is told only where that is asked for, and only while it lasts
    interval: 5m
    input_series:
      - { series: 'agentlogd_longest_wait_seconds{instance="away", notify_on_wait="true"}', values: 0+300x6 }
      - { series: 'agentlogd_longest_wait_seconds{instance="brief", notify_on_wait="true"}', values: 0 0 0 0 0 200 500 }
      - { series: 'agentlogd_longest_wait_seconds{instance="back", notify_on_wait="true"}', values: 0+300x4 0 0 }
      - { series: 'agentlogd_longest_wait_seconds{instance="unasked"}', values: 0+300x6 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="AgentlogdSessionWaiting", instance="away", notify_on_wait="true"}', value: 1 }

  - name: each host is judged once, by its newest heartbeat and its own limit
    interval: 5m
    input_series:
      - { series: 'agentlogd_last_success_timestamp_seconds{instance="a", task="archive"}', values: 0+300x360 }
      - { series: 'agentlogd_host_heartbeat_timestamp_seconds{instance="a", host="silent"}', values: 60x360 }
      - { series: 'agentlogd_host_heartbeat_timestamp_seconds{instance="b", host="silent"}', values: 60x360 }
      - { series: 'agentlogd_host_max_silence_seconds{instance="a", host="silent"}', values: 93600x360 }
      - { series: 'agentlogd_host_heartbeat_timestamp_seconds{instance="a", host="laptop"}', values: 60x360 }
      - { series: 'agentlogd_host_max_silence_seconds{instance="a", host="laptop"}', values: 604800x360 }
      - { series: 'agentlogd_host_heartbeat_timestamp_seconds{instance="a", host="retired"}', values: 60x360 }
      - { series: 'agentlogd_host_problems{instance="a", host="retired", kind="failing_tasks"}', values: 1x360 }
      - { series: 'agentlogd_host_heartbeat_timestamp_seconds{instance="a", host="ailing"}', values: 0+300x360 }
      - { series: 'agentlogd_host_problems{instance="a", host="ailing", kind="unknown_types"}', values: 2x360 }
      - { series: 'agentlogd_host_heartbeat_timestamp_seconds{instance="a", host="mended"}', values: 0+300x360 }
      - { series: 'agentlogd_host_problems{instance="a", host="mended", kind="failing_tasks"}', values: 0x360 }
      - { series: 'agentlogd_host_heartbeat_timestamp_seconds{instance="b", host="mended"}', values: 0+200x360 }
      - { series: 'agentlogd_host_problems{instance="b", host="mended", kind="failing_tasks"}', values: 1x360 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30h
        exp_samples:
          - { labels: '{alertname="AgentlogdHostSilent", host="silent"}', value: 1 }
          - { labels: '{alertname="AgentlogdHostProblems", host="ailing", kind="unknown_types"}', value: 1 }
