CLOUD_PROVIDER: gce
KUBERNETES_MASTER: true
OS_DISTRIBUTION: cos
PROJECT_ID: blue
TOKEN_URL: https://token.example/v1
TOKEN_BODY: '{"id": 1}'
NODE_NETWORK: default
PROXY_SSH_USER: tunnel
GCP_AUTHN_URL: https://authn.example/v1
KUBE_MANIFESTS_TAR_URL: https://mirror.example/manifests.tar.gz
ENABLE_CLUSTER_DNS: true
DNS_SERVER_IP: 10.0.0.10
DNS_DOMAIN: cluster.local
KUBE_BEARER_TOKEN: admin-token
