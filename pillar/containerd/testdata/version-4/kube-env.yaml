KUBERNETES_VERSION: v1.34.3
API_SERVERS: 192.0.2.10
CONTAINERD_CONFIG: |
  grpc = {gid = 42, tcp_address = "127.0.0.1:1337"}
  debug = {level = "debug", address = "/run/k8s/debug.sock"}
  metrics = {address = "127.0.0.1:1338", grpc_histogram = true}
