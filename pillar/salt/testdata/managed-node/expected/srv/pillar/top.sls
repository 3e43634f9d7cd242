base:
  '*':
    - cluster-params
