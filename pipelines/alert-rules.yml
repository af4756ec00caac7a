# List this file under rule_files in prometheus.yml, and name the scrape job avpdn-stream.
groups:
  - name: avpdn-stream
    rules:
      - alert: AvpdnDown
        expr: up{job="avpdn-stream"} == 0 or absent(up{job="avpdn-stream"})
        for: 30s
        labels: {severity: critical}
        annotations: {summary: avpdn-stream does not answer}
      - alert: AvpdnNoSignal
        expr: avpdn_feed_up == 0
        for: 15s
        labels: {severity: critical}
        annotations: {summary: "Feed {{ $labels.feed }} has no signal"}
      - alert: AvpdnFrozen
        expr: avpdn_feed_frozen == 1
        for: 30s  # endoscopists freeze the picture for a few seconds to photograph it
        labels: {severity: critical}
        annotations: {summary: "Feed {{ $labels.feed }} repeats one picture"}
      - alert: AvpdnDroppingFrames
        expr: rate(avpdn_frames_dropped_total[2m]) / rate(avpdn_frames_decoded_total[2m]) > 0.2
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Feed {{ $labels.feed }} drops over a fifth of its frames"}
      - alert: AvpdnLate
        expr: histogram_quantile(0.95, rate(avpdn_delay_seconds_bucket[2m])) > 0.12
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Feed {{ $labels.feed }} is over 120 ms behind"}
      - alert: AvpdnUnstable
        expr: increase(avpdn_reconnects_total[10m]) > 5
        labels: {severity: warning}
        annotations: {summary: "Feed {{ $labels.feed }} keeps reconnecting"}
