repo:
  namespace: rdv
  api: v2.0
