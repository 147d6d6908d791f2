# For `promtool test rules`. Each alert fires when it should, and not in the nearest harmless case.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a stuck job names its host, unless it is held or soon recovers
    interval: 1m
    input_series:
      - {series: 'muster_job_culprit{muster_job="a", diagnosis="stuck", host="node7", condition="silent"}', values: 1x5}
      - {series: 'muster_job_culprit{muster_job="held", diagnosis="stuck", host="n", condition="stopped"}', values: 1x5}
      - {series: 'muster_job_culprit{muster_job="brief", diagnosis="stuck", host="n", condition="silent"}', values: _ _ _ 1}
      - {series: 'muster_job_culprit{muster_job="b", diagnosis="deadlock", host="node1", condition="waiting"}', values: 1x5}
      - {series: 'muster_job_culprit{muster_job="c", diagnosis="mismatch", host="node1", condition="waiting"}', values: 1x5}
      - {series: 'muster_job_wait_seconds{muster_job="c"}', values: 900x5}
      - {series: 'muster_job_hold_seconds{muster_job="a"}', values: 0x5}
      - {series: 'muster_job_hold_seconds{muster_job="held"}', values: 900x5}
      - {series: 'muster_job_wait_seconds{muster_job="a"}', values: 900x5}
      - {series: 'muster_job_wait_seconds{muster_job="slow"}', values: 360x5}
      - {series: 'muster_job_wait_seconds{muster_job="well"}', values: 30x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: MusterJobStuck
        exp_alerts:
          - exp_labels: {severity: critical, muster_job: a, diagnosis: stuck, host: node7, condition: silent}
            exp_annotations:
              summary: Job a is stuck on node7 (silent)
              description: Run `storectl status` with the job's name to see the ranks and what they hold up.
    promql_expr_test:
      - eval_time: 3m
        expr: &firing count by (alertname, muster_job, instance) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="MusterJobStuck", muster_job="a"}', value: 1}
          - {labels: '{alertname="MusterJobDeadlocked", muster_job="b"}', value: 1}
          - {labels: '{alertname="MusterJobMismatched", muster_job="c"}', value: 1}
          - {labels: '{alertname="MusterJobWaiting", muster_job="slow"}', value: 1}

  - name: losses and restarts
    interval: 1m
    input_series:
      - {series: 'muster_job_lost_ranks_total{muster_job="now"}', values: 0x25 8x5}
      - {series: 'muster_job_lost_ranks_total{muster_job="long ago"}', values: 0 8x30}
      - {series: 'muster_job_generations_total{muster_job="four times"}', values: 1x5 2x5 3x5 4x5 5x9}
      - {series: 'muster_job_generations_total{muster_job="three times"}', values: 1x5 2x5 3x5 4x15}
    promql_expr_test:
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="MusterJobLostRanks", muster_job="now"}', value: 1}
          - {labels: '{alertname="MusterJobRestartingOften", muster_job="four times"}', value: 1}

  - name: a replica that is down is a warning, and a store without a leader is critical
    interval: 1m
    input_series:
      - {series: 'up{job="muster", instance="a"}', values: 0x20}
      - {series: 'up{job="muster", instance="b"}', values: 1x20}
      - {series: 'up{job="other", instance="c"}', values: 0x20}
      - {series: 'muster_store_state{job="muster", instance="b", state="ready"}', values: 1x5 0x15}
      - {series: 'muster_store_state{job="muster", instance="b", state="standby"}', values: 0x5 1x15}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="MusterStoreDown", instance="a"}', value: 1}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="MusterStoreDown", instance="a"}', value: 1}
          - {labels: '{alertname="MusterNobodyServes"}', value: 1}

  - name: the journal and the process
    interval: 1m
    input_series:
      - {series: 'muster_store_state{instance="ill", state="full"}', values: 1x15}
      - {series: 'muster_store_state{instance="well", state="full"}', values: 0x15}
      - {series: 'muster_jobs{instance="ill", state="damaged"}', values: 1x15}
      - {series: 'muster_jobs{instance="well", state="damaged"}', values: 0x15}
      - {series: 'muster_jobs{instance="well", state="failed"}', values: 1x15}
      - {series: 'muster_journal_failures_total{instance="ill"}', values: 0+1x15}
      - {series: 'muster_journal_failures_total{instance="well"}', values: 0x7 1x8}
      - {series: 'muster_journal_commits_total{instance="ill"}', values: 0+60x15}
      - {series: 'muster_journal_commits_total{instance="well"}', values: 0+6000x15}
      - {series: 'muster_journal_commit_seconds_total{instance="ill"}', values: 0+30x15}
      - {series: 'muster_journal_commit_seconds_total{instance="well"}', values: 0+30x15}
      - {series: 'muster_journal_pending_seconds{instance="hung"}', values: 0+60x15}
      - {series: 'muster_stalled_seconds_total{instance="ill"}', values: 0+20x15}
      - {series: 'muster_stalled_seconds_total{instance="well"}', values: 0+1x15}
      - {series: 'muster_connections{instance="ill"}', values: 900x15}
      - {series: 'muster_connections{instance="well"}', values: 700x15}
      - {series: 'muster_connections{instance="capped"}', values: 90x15}
      - {series: 'muster_connections_limit{instance="capped"}', values: 100x15}
      - {series: 'muster_held_bytes{instance="ill"}', values: 90x15}
      - {series: 'muster_held_bytes{instance="well"}', values: 70x15}
      - {series: 'muster_held_limit_bytes{instance="ill"}', values: 100x15}
      - {series: 'muster_held_limit_bytes{instance="well"}', values: 100x15}
      - {series: 'process_max_fds{instance="ill"}', values: 1024x15}
      - {series: 'process_max_fds{instance="well"}', values: 1024x15}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="MusterJobDamaged", instance="ill"}', value: 1}
          - {labels: '{alertname="MusterJournalFull", instance="ill"}', value: 1}
          - {labels: '{alertname="MusterJournalFailing", instance="ill"}', value: 1}
          - {labels: '{alertname="MusterJournalSlow", instance="ill"}', value: 1}
          - {labels: '{alertname="MusterJournalSlow", instance="hung"}', value: 1}
          - {labels: '{alertname="MusterStoreStalling", instance="ill"}', value: 1}
          - {labels: '{alertname="MusterConnectionsRunningOut", instance="ill"}', value: 1}
          - {labels: '{alertname="MusterConnectionsRunningOut", instance="capped"}', value: 1}
          - {labels: '{alertname="MusterMemoryRunningOut", instance="ill"}', value: 1}
