group:dba:
  dial: [postgres.db.svc:5432]
