# For each alert, series with a sample a minute: some that must fire it, and some that must not.
# A bare 0x40 would be a hexadecimal number to YAML.
- alert: PosternDown
  fires: true
  series:
    'up{namespace="ns", pod="a", job="postern"}': 0+0x40
- alert: PosternDown
  fires: false
  series:
    'up{namespace="ns", pod="a", job="postern"}': 1 0 0 1x40
    'up{namespace="ns", pod="a", job="other"}': 0+0x40
- alert: PosternAbsent
  fires: true
  series:
    'up{namespace="ns", pod="a", job="other"}': 1x40
- alert: PosternAbsent
  fires: false
  series:
    'up{namespace="ns", pod="a", job="postern"}': 1x40
- alert: PosternOutOfTouch
  fires: true
  series:
    'postern_watch_up{namespace="ns", pod="a", kind="allows"}': 0+0x40
- alert: PosternOutOfTouch
  fires: false
  series:
    'postern_watch_up{namespace="ns", pod="a", kind="allows"}': 1 0 1x40
    'postern_api_contact_age_seconds{namespace="ns", pod="a", kind="allows"}': 20x40
- alert: PosternOutOfTouch
  fires: true
  series:
    'postern_api_contact_age_seconds{namespace="ns", pod="a", kind="allows"}': 0+60x40
- alert: PosternTooStale
  fires: true
  series:
    'postern_too_stale{namespace="ns", pod="a"}': 1x40
- alert: PosternTooStale
  fires: false
  series:
    'postern_too_stale{namespace="ns", pod="a"}': 0+0x40
- alert: PosternAuditLogDown
  fires: true
  series:
    'postern_audit_up{namespace="ns", pod="a"}': 0+0x40
- alert: PosternAuditLogDown
  fires: false
  series:
    'postern_audit_up{namespace="ns", pod="a"}': 1x40
- alert: PosternLogLinesDropped
  fires: true
  series:
    'postern_log_dropped_lines_total{namespace="ns", pod="a", log="audit"}': 0+1x40
- alert: PosternLogLinesDropped
  fires: false
  series:
    'postern_log_dropped_lines_total{namespace="ns", pod="a", log="audit"}': 7x40
- alert: PosternNoLeader
  fires: true
  series:
    'postern_leader{namespace="ns", pod="a"}': 0+0x40
- alert: PosternNoLeader
  fires: false
  series:
    'postern_leader{namespace="ns", pod="a"}': 0+0x40
    'postern_leader{namespace="ns", pod="b"}': 1x40
- alert: PosternInvalidConfigMap
  fires: true
  series:
    'postern_invalid_configmaps{namespace="ns", pod="a", kind="allows"}': 1x40
- alert: PosternInvalidConfigMap
  fires: false
  series:
    'postern_invalid_configmaps{namespace="ns", pod="a", kind="allows"}': 0 1 1 0x40
- alert: PosternFailingConfigMap
  fires: true
  series:
    'postern_failing_configmaps{namespace="ns", pod="a"}': 1x40
- alert: PosternFailingConfigMap
  fires: false
  series:
    'postern_failing_configmaps{namespace="ns", pod="a"}': 0 1 1 0x40
- alert: PosternServicesUnreadable
  fires: true
  series:
    'postern_watch_forbidden{namespace="ns", pod="a", kind="services/db"}': 1x40
- alert: PosternServicesUnreadable
  fires: false
  series:
    'postern_watch_forbidden{namespace="ns", pod="a", kind="services/db"}': 1 1 0x40
- alert: PosternProviderUnreachable
  fires: true
  series:
    'postern_issuers{namespace="ns", pod="a", state="down"}': 1x40
    'postern_sign_in_refreshes_total{namespace="ns", pod="a", result="ok"}': 0+1x40
- alert: PosternProviderUnreachable
  fires: true
  series:
    'postern_sign_in_refreshes_total{namespace="ns", pod="a", result="failed"}': 0+1x40
    'postern_sign_in_refreshes_total{namespace="ns", pod="a", result="ok"}': 7x40
- alert: PosternProviderUnreachable
  fires: false
  series:
    'postern_issuers{namespace="ns", pod="a", state="down"}': 1 1 0x40
    'postern_sign_in_refreshes_total{namespace="ns", pod="a", result="failed"}': 0+1x40
    'postern_sign_in_refreshes_total{namespace="ns", pod="a", result="ok"}': 0+9x40
- alert: PosternLinkDown
  fires: true
  series:
    'postern_links{namespace="ns", pod="a", state="down"}': 1x40
- alert: PosternLinkDown
  fires: false
  series:
    'postern_links{namespace="ns", pod="a", state="down"}': 0 1 0x40
    'postern_links{namespace="ns", pod="a", state="up"}': 2x40
- alert: PosternSlowEnforcement
  fires: true
  series:
    'postern_enforce_seconds_sum{namespace="ns", pod="a"}': 0+3x40
    'postern_enforce_seconds_count{namespace="ns", pod="a"}': 0+1x40
- alert: PosternSlowEnforcement
  fires: false
  series:
    'postern_enforce_seconds_sum{namespace="ns", pod="a"}': 0+0.01x40
    'postern_enforce_seconds_count{namespace="ns", pod="a"}': 0+1x40
- alert: PosternManyDenials
  fires: true
  series:
    'postern_denials_total{namespace="ns", pod="a"}': 0+120x40
- alert: PosternManyDenials
  fires: false
  series:
    'postern_denials_total{namespace="ns", pod="a"}': 0+5x40
