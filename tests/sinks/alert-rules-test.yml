# Each rule fires for the feed "bad" and not for the feed "good".
rule_files: [../../pipelines/alert-rules.yml]
evaluation_interval: 10s
tests:
  - interval: 10s
    input_series:
      - {series: 'up{job="avpdn-stream"}', values: 1x30 0x30}
      - {series: 'avpdn_feed_up{feed="bad"}', values: 0x60}
      - {series: 'avpdn_feed_up{feed="good"}', values: 1x60}
      - {series: 'avpdn_feed_frozen{feed="bad"}', values: 1x60}
      - {series: 'avpdn_feed_frozen{feed="good"}', values: 0x58 1 1}
      - {series: 'avpdn_frames_decoded_total{feed="bad"}', values: 0+250x60}
      - {series: 'avpdn_frames_decoded_total{feed="good"}', values: 0+250x60}
      - {series: 'avpdn_frames_dropped_total{feed="bad"}', values: 0+100x60}
      - {series: 'avpdn_frames_dropped_total{feed="good"}', values: 0+10x60}
      - {series: 'avpdn_delay_seconds_bucket{feed="bad", le="0.12"}', values: 0+200x60}
      - {series: 'avpdn_delay_seconds_bucket{feed="good", le="0.12"}', values: 0+249x60}
      - {series: 'avpdn_delay_seconds_bucket{feed="bad", le="0.25"}', values: 0+250x60}
      - {series: 'avpdn_delay_seconds_bucket{feed="good", le="0.25"}', values: 0+250x60}
      - {series: 'avpdn_delay_seconds_bucket{feed="bad", le="+Inf"}', values: 0+250x60}
      - {series: 'avpdn_delay_seconds_bucket{feed="good", le="+Inf"}', values: 0+250x60}
      - {series: 'avpdn_reconnects_total{feed="bad"}', values: 0+1x60}
      - {series: 'avpdn_reconnects_total{feed="good"}', values: 0x30 1x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: AvpdnDown}
      - eval_time: 10m
        alertname: AvpdnDown
        exp_alerts:
          - exp_labels: {severity: critical, job: avpdn-stream}
            exp_annotations: {summary: avpdn-stream does not answer}
      - eval_time: 10m
        alertname: AvpdnNoSignal
        exp_alerts:
          - exp_labels: {severity: critical, feed: bad}
            exp_annotations: {summary: Feed bad has no signal}
      - eval_time: 10m
        alertname: AvpdnFrozen
        exp_alerts:
          - exp_labels: {severity: critical, feed: bad}
            exp_annotations: {summary: Feed bad repeats one picture}
      - eval_time: 10m
        alertname: AvpdnDroppingFrames
        exp_alerts:
          - exp_labels: {severity: warning, feed: bad}
            exp_annotations: {summary: Feed bad drops over a fifth of its frames}
      - eval_time: 10m
        alertname: AvpdnLate
        exp_alerts:
          - exp_labels: {severity: warning, feed: bad}
            exp_annotations: {summary: Feed bad is over 120 ms behind}
      - eval_time: 10m
        alertname: AvpdnUnstable
        exp_alerts:
          - exp_labels: {severity: warning, feed: bad}
            exp_annotations: {summary: Feed bad keeps reconnecting}
