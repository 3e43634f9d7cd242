#!yaml
# Written by nodeboot from kube-env. Changes are overwritten.
cluster_cidr: "10.244.0.0/16"
allocate_node_cidrs: "true"
enable_cluster_monitoring: "none"
enable_cluster_dns: "false"
dns_replicas: "1"
admission_control: "NamespaceLifecycle,LimitRanger,SecurityContextDeny,ServiceAccount,DefaultStorageClass,ResourceQuota"
e2e_storage_test_environment: "false"
federations_domain_map: ""
teams:
  - "storage"
  - "web"
