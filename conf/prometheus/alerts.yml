# Alert rules for rmq-shard's brokers and proxies. docs/metrics.md describes the metrics.
groups:
  - name: rmq-shard
    rules:
      - alert: RmqShardDown
        expr: up{job="rmq-shard"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: "Check the process, and that httpBindAddress lets Prometheus in."

      - alert: RmqShardNotReady
        expr: rmq_shard_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node_id }} at {{ $labels.instance }} is not ready"
          description: "Its /readyz gives the reason."

      - alert: RmqShardNoMaster
        expr: max by (cluster, node_id) (rmq_shard_master) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node_id }} has no master, and takes no sends"
          description: "Bring its master back, or a majority of its members or controllers."

      - alert: RmqShardFollowerMissing
        expr: rmq_shard_followers_in_sync - rmq_shard_followers_wanted < 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node_id }} has fewer followers in sync than it should"
          description: "Start the missing member, or look at its disk and its link."

      - alert: RmqShardReplicaLag
        expr: sum without (shard) (rmq_shard_replica_lag_bytes) > 268435456
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Follower {{ $labels.follower }} of {{ $labels.node_id }} is {{ $value | humanize1024 }}B behind"
          description: "Its disk or its link is slower than the master's sends."

      - alert: RmqShardRefusingSends
        expr: max without (shard) (rmq_shard_refusing_sends) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node_id }} refuses sends"
          description: "Its disk is full or stalled, or its followers are. The broker's log says which."

      - alert: RmqShardDiskFilling
        expr: max without (shard) (rmq_shard_disk_used_bytes / (rmq_shard_disk_used_bytes + rmq_shard_disk_free_bytes)) > 0.85
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A disk of {{ $labels.node_id }} at {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
          description: "Add space, or shorten fileReservedTime. A full disk refuses sends."

      - alert: RmqShardDamage
        expr: rmq_shard_damaged > 0
        labels: { severity: critical }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.node_id }} at {{ $labels.instance }} is damaged"
          description: "The log names the file. See docs/repair.md."

      - alert: RmqShardSlowSyncs
        expr: histogram_quantile(0.99, rate(rmq_shard_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.node_id }} takes {{ $value | humanizeDuration }} for one sync in a hundred"
          description: "Sends wait for syncs. Look at the disk, and at what shares it."

      - alert: RmqShardCoreBusy
        expr: rate(rmq_shard_core_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.node_id }} is {{ $value | humanizePercentage }} busy"
          description: "If the others are idle, give the busy topic more queues. Otherwise add cores."

      - alert: RmqShardSendsFailing
        expr: |
          sum by (cluster, node_id, instance) (rate(rocketmq_rpc_latency_count{request_code=~"send_.*", response_code!~"success|ok", result!="oneway"}[5m]))
          / sum by (cluster, node_id, instance) (rate(rocketmq_rpc_latency_count{request_code=~"send_.*", result!="oneway"}[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the sends to {{ $labels.node_id }} fail"
          description: "The label response_code of rocketmq_rpc_latency_count says how."

      - alert: RmqShardConsumerBehind
        expr: max by (cluster, consumer_group, topic) (rocketmq_consumer_lag_latency_milliseconds{is_system="false"}) / 1000 > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}"
          description: "The console's page of the group gives a diagnosis."

      - alert: RmqShardDeadLetters
        # A group's first dead letter starts its series, and increase() would miss that one.
        expr: |
          sum by (cluster, consumer_group, topic) (
            rocketmq_send_to_dlq_messages_total
            - (rocketmq_send_to_dlq_messages_total offset 15m or rocketmq_send_to_dlq_messages_total * 0)
          ) > 0
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.consumer_group }} has given up messages of {{ $labels.topic }}"
          description: "They are in the group's %DLQ% topic, and can be sent again."

      - alert: RmqShardTimersLate
        expr: rocketmq_timer_dequeue_latency_milliseconds / 1000 > 10
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The timers of {{ $labels.node_id }} are {{ $value | humanizeDuration }} late"
          description: "They wait while the shard cannot write, or cannot read one of them."

      - alert: RmqShardCertificateExpiring
        expr: rmq_shard_certificate_seconds_left < 14 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} expires in {{ $value | humanizeDuration }}"
          description: "Replace the file. It is read again without a restart."

      - alert: RmqShardAuditLost
        expr: increase(rmq_shard_audit_lost_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost audit records"
          description: "The trail could not be written for too long. See docs/audit.md."

      - alert: RmqShardAccessLogLost
        expr: increase(rmq_shard_access_log_lost_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The proxy {{ $labels.node_id }} has lost records of its access log"
          description: "The disk or the reader of accessLogPath is full or too slow."

      - alert: RmqShardSecurityAlert
        expr: rmq_shard_alerts_firing{rule=~"bulk_export|unauthorized_access|abnormal_traffic|frequent_deletions"} > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.rule }}"
          description: "The broker's log names the user, address or topic."
