# Prometheus alert rules, for a scrape job named linesvc. They notify staff; part safety relies on the PLC.
groups:
  - name: linesvc
    rules:
      - alert: LinesvcDown
        expr: up{job="linesvc"} == 0 or linesvc_heartbeat_age_seconds > 2
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not respond, or its line has no heartbeat"
      - alert: LinesvcNotReady
        expr: linesvc_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} passes no parts; systemctl status linesvc shows the reason"
      - alert: LinesvcUninspectedParts
        expr: >
          increase(linesvc_parts_total{verdict="uninspected"}[10m]) > 3
          and ignoring (verdict) increase(linesvc_parts_total{verdict="uninspected"}[10m])
            > ignoring (verdict) 0.01 * sum without (verdict) (increase(linesvc_parts_total[10m]))
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of the parts on {{ $labels.instance }} are uninspected"
      - alert: LinesvcManyRejects
        expr: >
          increase(linesvc_parts_total{verdict="reject"}[15m]) > 10
          and ignoring (verdict) increase(linesvc_parts_total{verdict="reject"}[15m])
            > ignoring (verdict) 0.15 * sum without (verdict) (increase(linesvc_parts_total[15m]))
        labels: {severity: warning}
        annotations:
          summary: "Over 15% of the parts on {{ $labels.instance }} are rejected"
      - alert: LinesvcNearDeadline
        expr: histogram_quantile(0.99, rate(linesvc_latency_seconds_bucket[10m])) > 0.8 * linesvc_deadline_seconds
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Verdicts on {{ $labels.instance }} take over 80% of their deadline"
      - alert: LinesvcAlarm
        expr: linesvc_alarm == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Alarm {{ $labels.name }} on {{ $labels.instance }}; the operator's page shows the remedy"
      - alert: LinesvcWorkersMissing
        expr: linesvc_workers_ready < linesvc_workers
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has fewer ready workers than configured"
      - alert: LinesvcProcessesRestart
        expr: increase(linesvc_restarts_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Processes on {{ $labels.instance }} restart repeatedly; see journalctl -u linesvc"
      - alert: LinesvcDiskLow
        expr: linesvc_disk_free_bytes < 0.05 * linesvc_disk_size_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Under 5% of the disk on {{ $labels.instance }} is free"
      - alert: LinesvcBackupOld
        expr: time() - linesvc_last_backup_timestamp_seconds > 8 * 86400
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has had no backup for over a week"
      - alert: LinesvcInShadowMode
        expr: linesvc_shadow == 1
        for: 14d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been in shadow mode for two weeks"
