# prometheus --config.file conf/prometheus/prometheus.yml
rule_files:
  - alerts.yml

scrape_configs:
  # Brokers and proxies. The rule RmqShardDown knows them by this job's name.
  - job_name: rmq-shard
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:5557"]
    # With access control, give it a user who has Get on the cluster:
    # scheme: https
    # tls_config: { ca_file: ca.pem }
    # basic_auth: { username: prometheus, password_file: prometheus.secret }
