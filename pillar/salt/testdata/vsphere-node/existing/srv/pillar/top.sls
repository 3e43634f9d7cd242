base:
  '*': [mine]
