# From the top of the repository: docker build -f conf/package/Dockerfile -t rmq-shard .
# It needs seccomp.json to run; see docs/install.md.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built && strip /built/bin/rmq-shard

FROM debian:bookworm-slim
RUN groupadd --gid 10911 rmq-shard \
 && useradd --no-log-init --uid 10911 --gid 10911 --home-dir /var/lib/rmq-shard --shell /usr/sbin/nologin rmq-shard \
 && install -d -o rmq-shard -g rmq-shard -m 750 /var/lib/rmq-shard
COPY --from=build /built/bin/rmq-shard /usr/bin/rmq-shard
COPY conf/package/docker.conf /etc/rmq-shard/broker.conf
USER 10911:10911
WORKDIR /var/lib/rmq-shard
VOLUME /var/lib/rmq-shard
# The name server, the broker's VIP and main ports, gRPC, and HTTP.
EXPOSE 9876 10909 10911 8081 5557
ENTRYPOINT ["rmq-shard"]
CMD ["-c", "/etc/rmq-shard/broker.conf"]
