KUBERNETES_VERSION: v1.34.3
API_SERVERS: master
REGISTRY_MIRRORS: registry.k8s.io=https://mirror.example
