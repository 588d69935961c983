# promtool test rules deploy/proof/alerts_test.yml
rule_files: [../alerts.yml]
tests:
  - name: no alert fires on a healthy line
    interval: 1m
    input_series:
      - {series: 'up{job="linesvc"}', values: 1x30}
      - {series: 'linesvc_heartbeat_age_seconds{job="linesvc"}', values: 0.1x30}
      - {series: linesvc_ready, values: 1x30}
      - {series: 'linesvc_parts_total{verdict="pass"}', values: 0+100x30}
      - {series: 'linesvc_parts_total{verdict="reject"}', values: 0+5x30}
      - {series: 'linesvc_parts_total{verdict="uninspected"}', values: 0+0.5x30}
      - {series: 'linesvc_latency_seconds_bucket{le="0.1"}', values: 0+100x30}
      - {series: 'linesvc_latency_seconds_bucket{le="+Inf"}', values: 0+100x30}
      - {series: linesvc_deadline_seconds, values: 0.3x30}
      - {series: linesvc_workers, values: 2x30}
      - {series: linesvc_workers_ready, values: 2x30}
      - {series: linesvc_restarts_total, values: 9x30}
      - {series: linesvc_disk_free_bytes, values: 50x30}
      - {series: linesvc_disk_size_bytes, values: 100x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: every alert fires on a failing line
    interval: 1m
    input_series:
      - {series: 'up{job="linesvc"}', values: 0x21000}
      - {series: linesvc_ready, values: 0x21000}
      - {series: 'linesvc_parts_total{verdict="pass"}', values: 0+70x21000}
      - {series: 'linesvc_parts_total{verdict="reject"}', values: 0+25x21000}
      - {series: 'linesvc_parts_total{verdict="uninspected"}', values: 0+5x21000}
      - {series: 'linesvc_latency_seconds_bucket{le="0.25"}', values: 0+80x21000}
      - {series: 'linesvc_latency_seconds_bucket{le="0.3"}', values: 0+100x21000}
      - {series: 'linesvc_latency_seconds_bucket{le="+Inf"}', values: 0+100x21000}
      - {series: linesvc_deadline_seconds, values: 0.3x21000}
      - {series: 'linesvc_alarm{name="disk_full"}', values: 1x21000}
      - {series: linesvc_workers, values: 2x21000}
      - {series: linesvc_workers_ready, values: 1x21000}
      - {series: linesvc_restarts_total, values: 0+1x21000}
      - {series: linesvc_disk_free_bytes, values: 1x21000}
      - {series: linesvc_disk_size_bytes, values: 100x21000}
      - {series: linesvc_last_backup_timestamp_seconds, values: 0x21000}
      - {series: linesvc_shadow, values: 1x21000}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 14d1h
        exp_samples: [{labels: "{}", value: 11}]
