KUBERNETES_VERSION: v1.34.3
API_SERVERS: 192.0.2.10
REGISTRY_MIRRORS: docker.io=https://me:p%40ss@one.example docker.io=http://two.example:5000 quay.io=https://harbor.example/v2/quay
