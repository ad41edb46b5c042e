# A whole Prometheus config. To add agentlogd to one that you have, copy `rule_files` and the job.
global:
  scrape_interval: 30s
  evaluation_interval: 1m

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: agentlogd # AgentlogdDown goes by this name.
    static_configs:
      # Machines that sleep or travel. Being unreachable raises no alert.
      - targets: ["127.0.0.1:19477"]
      #   labels:
      #     notify_on_wait: "true" # An alert when an agent has waited for you for 10 minutes.
      # Machines that must always answer. Set `listen` in their config; see docs/guides/monitoring.md.
      # - targets: ["server.example.org:19477"]
      #   labels:
      #     always_on: "true"
