# Prometheus alert rules for profilerd. `promtool test rules alerts.test.yaml` tests them.

groups:
  - name: profilerd
    rules:
      - alert: ProfilerdDown
        # Matches any target that reported profilerd's metrics in the last day, whatever its job is called.
        expr: up == 0 and on (job, instance) last_over_time(profilerd_build_info[1d])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "profilerd on {{ $labels.instance }} does not answer."
          description: Read its log, and run `profilerd doctor` on that host.

      - alert: ProfilerdRoundsStalled
        expr: increase(profilerd_rounds_total[10m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "profilerd on {{ $labels.instance }} finishes no rounds."
          description: Its /healthz gives the reason.

      - alert: ProfilerdLosingSamples
        expr: |
          sum without (reason) (rate(profilerd_samples_lost_total[10m]))
            > 0.01 * sum without (outcome) (rate(profilerd_samples_total[10m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "profilerd on {{ $labels.instance }} loses over 1% of its samples."
          description: See the reasons in the page's health view. A lower frequency or larger ring_size usually helps.

      - alert: ProfilerdStacksCut
        # Ignores hosts with less than one sample per second, which is too few for a meaningful share.
        expr: |
          sum without (outcome) (rate(profilerd_samples_total{outcome!="complete"}[30m]))
            > 0.2 * (sum without (outcome) (rate(profilerd_samples_total[30m])) > 1)
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "Over 20% of the stacks on {{ $labels.instance }} do not reach their root."
          description: Search the page for [truncated] to see which programs they belong to.

      - alert: ProfilerdHistoryFailing
        expr: profilerd_history_failing == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "profilerd on {{ $labels.instance }} cannot store its history."
          description: Its log has the cause, most often a full disk. Storing resumes by itself.

      - alert: ProfilerdHistoryReset
        expr: |
          increase(profilerd_history_databases_reopened_total[1h]) > 0
            or increase(profilerd_history_databases_set_aside_total[1h]) > 0
        labels: { severity: info }
        annotations:
          summary: "The history of profilerd on {{ $labels.instance }} was damaged, or changed by another program."
          description: Its log says whether it started a new database.

      - alert: ProfilerdExportDropping
        expr: sum without (reason) (increase(profilerd_export_dropped_samples_total[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "profilerd on {{ $labels.instance }} drops samples meant for {{ $labels.exporter }}."
          description: Its log has the backend's response.

      - alert: FunctionGotCostlier
        # A service's series starts at 1, in which `increase` sees no change.
        expr: |
          increase(profilerd_changes_total[1h]) > 0
            or (profilerd_changes_total > 0 unless last_over_time(profilerd_changes_total[1d] offset 1h))
        labels: { severity: info }
        annotations:
          summary: "A function of {{ $labels.service }} on {{ $labels.instance }} got slower, or keeps growing in memory."
          description: "`profilerd changes` on that host names it, and so does a mark on the page's timeline."

  # An example of an alert on a function watch. It needs a `[[usage.watch]]` named gc.
  - name: profilerd-watches
    rules:
      - alert: GarbageCollectionHeavy
        expr: |
          rate(profilerd_function_cpu_seconds_total{watch="gc"}[10m])
            / ignoring (watch) (rate(profilerd_service_cpu_seconds_total[10m]) > 0.1) > 0.2
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "Garbage collection is {{ $value | humanizePercentage }} of {{ $labels.service }} on {{ $labels.instance }}."
          description: Look for what allocates in the service's flame graph.
