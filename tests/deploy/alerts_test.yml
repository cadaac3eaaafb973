# For `promtool test rules`. The source `ill` sets off every alert, and `well` none.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'hooklake_requests_total{source="ill", outcome="unauthenticated"}', values: 0+5x30 }
      - { series: 'hooklake_requests_total{source="ill", outcome="unavailable"}', values: 0+1x30 }
      - { series: 'hooklake_requests_total{source="well", outcome="unauthenticated"}', values: 0+1x30 }
      - { series: 'hooklake_requests_total{source="well", outcome="stored"}', values: 0+99x30 }
      - { series: 'hooklake_not_quarantined_total{source="ill"}', values: 0+1x30 }
      - { series: 'hooklake_not_quarantined_total{source="well"}', values: 7x30 }
      - { series: 'hooklake_config_refused{instance="a"}', values: 1x30 }
      - { series: 'hooklake_receiver_start_timestamp_seconds{instance="a"}', values: 1x30 }
      - { series: 'hooklake_last_event_timestamp_seconds{instance="a", source="ill"}', values: 0x30 }
      - { series: 'hooklake_last_event_timestamp_seconds{instance="a", source="well"}', values: 0+60x30 }
      - { series: 'hooklake_silent_after_seconds{source="ill"}', values: 600x30 }
      - { series: 'hooklake_silent_after_seconds{source="well"}', values: 600x30 }
      - { series: 'hooklake_spool_limit_bytes{instance="a"}', values: 1000x30 }
      - { series: 'hooklake_spool_bytes{instance="a", source="ill"}', values: 0+10x30 }
      - { series: 'hooklake_compaction_lag_seconds{source="ill"}', values: 0+60x30 }
      - { series: 'hooklake_compaction_lag_seconds{source="well"}', values: 5x30 }
      - { series: 'hooklake_cleanup_overdue_seconds{source="ill"}', values: 0+60x30 }
      - { series: 'hooklake_cleanup_overdue_seconds{source="well"}', values: 0x30 }
      - { series: 'hooklake_damaged_objects{source="ill"}', values: 1x30 }
      - { series: 'hooklake_damaged_objects{source="well"}', values: 0x30 }
      - { series: 'hooklake_view_unpublished{source="ill"}', values: 1x30 }
      - { series: 'hooklake_view_unpublished{source="well"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, source) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="HooklakeRefusingSignatures", source="ill"}', value: 1 }
          - { labels: '{alertname="HooklakeQuarantineFull", source="ill"}', value: 1 }
          - { labels: '{alertname="HooklakeConfigRefused"}', value: 1 }
          - { labels: '{alertname="HooklakeSourceSilent", source="ill"}', value: 1 }
          - { labels: '{alertname="HooklakeRefusingEvents", source="ill"}', value: 1 }
          - { labels: '{alertname="HooklakeSpoolFilling"}', value: 1 }
          - { labels: '{alertname="HooklakeCompactionBehind", source="ill"}', value: 1 }
          - { labels: '{alertname="HooklakeCleanupOverdue", source="ill"}', value: 1 }
          - { labels: '{alertname="HooklakeDamaged", source="ill"}', value: 1 }
          - { labels: '{alertname="HooklakeViewUnpublished", source="ill"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - { labels: '{alertname="HooklakeNoCompactor"}', value: 1 }

  - interval: 1m
    input_series:
      - { series: 'hooklake_differing_duplicates{source="old"}', values: "7x20" }
      - { series: 'hooklake_differing_duplicates{source="shop"}', values: "0x9 2x10" }
    alert_rule_test:
      - eval_time: 15m
        alertname: HooklakeDifferentEventsHidden
        exp_alerts:
          - exp_labels: { source: shop, severity: warning }
            exp_annotations:
              summary: shop hides events that differ from the one shown. Check its id.
