groups:
  - name: hooklake
    rules:
      - alert: HooklakeRefusingSignatures
        # A share, because a public endpoint always gets some strangers' requests.
        expr: |
          sum by (source) (increase(hooklake_requests_total{outcome="unauthenticated"}[15m]))
            > 0.2 * sum by (source) (increase(hooklake_requests_total[15m]))
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.source }} answers 401. The status page has the reason."

      - alert: HooklakeQuarantineFull
        expr: sum by (source) (increase(hooklake_not_quarantined_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The quarantine of {{ $labels.source }} drops requests. Run hooklake admit."

      - alert: HooklakeConfigRefused
        expr: max(hooklake_config_refused) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A service runs on an old config. The status page has the reason.

      - alert: HooklakeSourceSilent
        # Counted from the last event, or from the oldest receiver's start if none has had one.
        expr: |
          time() - (
            max by (source) (hooklake_last_event_timestamp_seconds > 0)
            or min by (source) (
              hooklake_last_event_timestamp_seconds
                + ignoring (source) group_left hooklake_receiver_start_timestamp_seconds
            )
          ) > max by (source) (hooklake_silent_after_seconds)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} has had no event for longer than its silent_after."

      - alert: HooklakeRefusingEvents
        expr: sum by (source) (increase(hooklake_requests_total{outcome="unavailable"}[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.source }} answers 503. The store is down, or a buffer is full."

      - alert: HooklakeSpoolFilling
        expr: |
          sum without (source) (predict_linear(hooklake_spool_bytes[15m], 4 * 3600))
            > hooklake_spool_limit_bytes
          or sum without (source) (hooklake_spool_bytes) > 0.5 * hooklake_spool_limit_bytes
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The spool of {{ $labels.instance }} is half full, or will be full in four hours."

      - alert: HooklakeCompactionBehind
        expr: min by (source) (hooklake_compaction_lag_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} is not being compacted. See the compactor's log."

      - alert: HooklakeCleanupOverdue
        expr: min by (source) (hooklake_cleanup_overdue_seconds) > 900
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Erased or expired bytes of {{ $labels.source }} are not being deleted. See the compactor's log."

      - alert: HooklakeDamaged
        expr: max by (source) (hooklake_damaged_objects) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.source }} has a damaged object, and queries on its day fail. Run hooklake repair."

      - alert: HooklakeDifferentEventsHidden
        expr: max by (source) (delta(hooklake_differing_duplicates[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} hides events that differ from the one shown. Check its id."

      - alert: HooklakeNoCompactor
        expr: absent(hooklake_compaction_lag_seconds)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: No compactor is running.

      - alert: HooklakeViewUnpublished
        expr: |
          min by (source) (hooklake_view_unpublished) > 0
          or max by (source) (hooklake_unregistered_windows) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The view of {{ $labels.source }} may lack new events. Is Trino up?"
