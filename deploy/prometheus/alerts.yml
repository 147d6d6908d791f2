# Add this file to rule_files. It expects each musterd to be a target of a scrape job whose name
# holds "muster", and each store to have a scrape job of its own, which its replicas share.
groups:
  - name: muster-jobs
    rules:
      - alert: MusterJobStuck
        expr: |
          muster_job_culprit{diagnosis="stuck"}
          unless on (job, instance, muster_job) muster_job_hold_seconds > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Job {{ $labels.muster_job }} is stuck on {{ $labels.host }} ({{ $labels.condition }})
          description: Run `storectl status` with the job's name to see the ranks and what they hold up.

      - alert: MusterJobDeadlocked
        expr: |
          muster_job_culprit{diagnosis="deadlock"}
          unless on (job, instance, muster_job) muster_job_hold_seconds > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Ranks of job {{ $labels.muster_job }} wait for each other, on {{ $labels.host }} among others
          description: They called collectives in different orders. `storectl status` shows the cycle.

      - alert: MusterJobMismatched
        expr: |
          muster_job_culprit{diagnosis="mismatch"}
          unless on (job, instance, muster_job) muster_job_hold_seconds > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Ranks of job {{ $labels.muster_job }} disagree on a collective, on {{ $labels.host }} among others
          description: They entered different operations or sizes. `storectl status` shows both sides.

      # Half of PyTorch's timeout for NCCL, so that the ranks are still there to look at.
      - alert: MusterJobWaiting
        expr: |
          muster_job_wait_seconds > 300
          unless on (job, instance, muster_job) muster_job_culprit{diagnosis=~"stuck|deadlock|mismatch"}
          unless on (job, instance, muster_job) muster_job_hold_seconds > 0
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.muster_job }} has waited {{ $value | humanizeDuration }} for ranks that seem well
          description: They may be saving a checkpoint, or hang in their own code. `storectl status` names them, with their line.

      - alert: MusterJobLostRanks
        expr: increase(muster_job_lost_ranks_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.muster_job }} has lost ranks
          description: Run `storectl events` with the job's name to see the hosts and the causes.

      - alert: MusterJobRestartingOften
        expr: increase(muster_job_generations_total[30m]) > 3.5
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.muster_job }} has formed anew more than 3 times in 30 minutes
          description: Look in `storectl events` for a host that recurs, and evict it.

      - alert: MusterJobDamaged
        expr: muster_jobs{state="damaged"} > 0
        labels: {severity: critical}
        annotations:
          summary: musterd at {{ $labels.instance }} has set aside jobs with damaged records
          description: Find them with `storectl jobs`, and get back what is whole with `storectl salvage`.

  - name: muster-store
    rules:
      - alert: MusterStoreDown
        expr: up{job=~".*muster.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: musterd at {{ $labels.instance }} cannot be scraped
          description: It is down, or refuses the scraper's token. `storectl doctor` tells which.

      - alert: MusterNobodyServes
        expr: |
          group by (job) (up{job=~".*muster.*"})
          unless on (job) muster_store_state{state=~"ready|full"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No musterd of {{ $labels.job }} is serving
          description: Every job is waiting for the store. Its log says what it lacks.

      - alert: MusterJournalFull
        expr: muster_store_state{state="full"} == 1
        labels: {severity: critical}
        annotations:
          summary: musterd at {{ $labels.instance }} refuses changes, since its journal is full
          description: Make room on its disk, or raise etcd's quota. It then resumes by itself.

      - alert: MusterJournalFailing
        expr: increase(muster_journal_failures_total[15m]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: The journal of musterd at {{ $labels.instance }} keeps failing
          description: Each failure makes every client reconnect. The log has the causes.

      - alert: MusterJournalSlow
        expr: |
          rate(muster_journal_commit_seconds_total[5m]) / rate(muster_journal_commits_total[5m]) > 0.1
          or muster_journal_pending_seconds > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Commits of musterd at {{ $labels.instance }} are slow
          description: Every barrier waits for one. Look at its disk, or at etcd.

      - alert: MusterStoreStalling
        expr: rate(muster_stalled_seconds_total[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: musterd at {{ $labels.instance }} is held up for over a tenth of the time
          description: Give it a core of its own, and memory enough not to swap.

      - alert: MusterConnectionsRunningOut
        expr: |
          muster_connections / muster_connections_limit > 0.8
          or muster_connections / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: musterd at {{ $labels.instance }} has {{ $value | humanizePercentage }} of the connections that it can take
          description: Raise --max-connections, and the limit on descriptors with LimitNOFILE= or `ulimit -Hn`.

      - alert: MusterMemoryRunningOut
        expr: muster_held_bytes / muster_held_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: musterd at {{ $labels.instance }} holds {{ $value | humanizePercentage }} of the memory that it may
          description: At the limit it refuses writes and joins. Remove finished jobs with `storectl rm`, or raise the limit.
