# Each alert fires for the instance `bad`, and stays quiet for the others.

rule_files: [alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="p", instance="bad"}', values: 1x10 0x110 }
      - { series: 'up{job="p", instance="good"}', values: 1x120 }
      - { series: 'up{job="something-else", instance="bad"}', values: 0x120 }
      - { series: 'profilerd_build_info{job="p", instance="bad"}', values: 1x10 stale }
      - { series: 'profilerd_build_info{job="p", instance="good"}', values: 1x120 }

      - { series: 'profilerd_rounds_total{instance="bad"}', values: 0+4x10 40x110 }
      - { series: 'profilerd_rounds_total{instance="good"}', values: 0+4x120 }

      - { series: 'profilerd_samples_total{instance="bad", outcome="complete"}', values: 0+700x120 }
      - { series: 'profilerd_samples_total{instance="bad", outcome="cut"}', values: 0+300x120 }
      - { series: 'profilerd_samples_total{instance="good", outcome="complete"}', values: 0+900x120 }
      - { series: 'profilerd_samples_total{instance="good", outcome="cut"}', values: 0+100x120 }
      - { series: 'profilerd_samples_total{instance="idle", outcome="cut"}', values: 0+5x120 }
      - { series: 'profilerd_samples_lost_total{instance="bad", reason="full"}', values: 0+20x120 }
      - { series: 'profilerd_samples_lost_total{instance="good", reason="full"}', values: 0+5x120 }

      - { series: 'profilerd_history_failing{instance="bad"}', values: 1x120 }
      - { series: 'profilerd_history_failing{instance="good"}', values: 0x114 1x5 }
      - { series: 'profilerd_history_databases_reopened_total{instance="bad"}', values: 0x100 1x19 }
      - { series: 'profilerd_history_databases_reopened_total{instance="good"}', values: 0x10 1x109 }

      - { series: 'profilerd_export_dropped_samples_total{instance="bad", exporter="otlp"}', values: 0+9x120 }
      - { series: 'profilerd_export_dropped_samples_total{instance="good", exporter="otlp"}', values: 9x120 }

      - { series: 'profilerd_changes_total{instance="bad", service="first"}', values: _x100 1x19 }
      - { series: 'profilerd_changes_total{instance="bad", service="again"}', values: 1x100 2x19 }
      - { series: 'profilerd_changes_total{instance="good", service="long_ago"}', values: _x10 1x109 }
      - { series: 'profilerd_changes_total{instance="good", service="__other__"}', values: _x100 0x19 }

      - { series: 'profilerd_service_cpu_seconds_total{instance="bad", service="api"}', values: 0+60x120 }
      - { series: 'profilerd_service_cpu_seconds_total{instance="good", service="api"}', values: 0+60x120 }
      - { series: 'profilerd_service_cpu_seconds_total{instance="idle", service="api"}', values: 0+1x120 }
      - { series: 'profilerd_function_cpu_seconds_total{instance="bad", service="api", watch="gc"}', values: 0+15x120 }
      - { series: 'profilerd_function_cpu_seconds_total{instance="good", service="api", watch="gc"}', values: 0+6x120 }
      - { series: 'profilerd_function_cpu_seconds_total{instance="idle", service="api", watch="gc"}', values: 0+1x120 }

    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - { labels: '{alertname="ProfilerdDown", instance="bad"}', value: 1 }
          - { labels: '{alertname="ProfilerdRoundsStalled", instance="bad"}', value: 1 }
          - { labels: '{alertname="ProfilerdLosingSamples", instance="bad"}', value: 1 }
          - { labels: '{alertname="ProfilerdStacksCut", instance="bad"}', value: 1 }
          - { labels: '{alertname="ProfilerdHistoryFailing", instance="bad"}', value: 1 }
          - { labels: '{alertname="ProfilerdHistoryReset", instance="bad"}', value: 1 }
          - { labels: '{alertname="ProfilerdExportDropping", instance="bad"}', value: 1 }
          - { labels: '{alertname="FunctionGotCostlier", instance="bad"}', value: 2 }
          - { labels: '{alertname="GarbageCollectionHeavy", instance="bad"}', value: 1 }

    alert_rule_test:
      - alertname: GarbageCollectionHeavy
        eval_time: 2h
        exp_alerts:
          - exp_labels: { instance: bad, service: api, severity: info }
            exp_annotations:
              summary: Garbage collection is 25% of api on bad.
              description: Look for what allocates in the service's flame graph.
