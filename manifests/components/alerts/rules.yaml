apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: postern
spec:
  groups:
    - name: postern
      rules:
        - alert: PosternDown
          expr: up{job="postern"} == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.pod }} does not answer scrapes."
        - alert: PosternAbsent
          expr: absent(up{job="postern"})
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "No replica of postern is being scraped."
        - alert: PosternOutOfTouch
          expr: min by (namespace, pod) (postern_watch_up) == 0 or max by (namespace, pod) (postern_api_contact_age_seconds) > 120
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.pod }} does not receive edits, so a revocation would not reach it."
        - alert: PosternTooStale
          expr: postern_too_stale == 1
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.pod }} refuses new connections because of --max-staleness."
        - alert: PosternAuditLogDown
          expr: postern_audit_up == 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.pod }} refuses new connections because it cannot write its audit log."
        - alert: PosternLogLinesDropped
          expr: increase(postern_log_dropped_lines_total[10m]) > 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.pod }} has dropped lines of its {{ $labels.log }} log."
        - alert: PosternNoLeader
          expr: sum by (namespace) (postern_leader) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "No replica in {{ $labels.namespace }} leads, so imports do not follow changes."
        - alert: PosternInvalidConfigMap
          expr: max by (namespace) (postern_invalid_configmaps) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A ConfigMap in {{ $labels.namespace }} is invalid; postern status has the cause."
        - alert: PosternFailingConfigMap
          expr: max by (namespace) (postern_failing_configmaps) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "A rule or an import in {{ $labels.namespace }} does not work; postern status has the cause."
        - alert: PosternServicesUnreadable
          expr: postern_watch_forbidden == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.pod }} may not read {{ $labels.kind }}, so grants that need them are off."
        - alert: PosternProviderUnreachable
          expr: >-
            max by (namespace, pod) (postern_issuers{state="down"}) > 0
            or sum by (namespace, pod) (increase(postern_sign_in_refreshes_total{result="failed"}[6m])) > 0
            unless sum by (namespace, pod) (increase(postern_sign_in_refreshes_total{result="ok"}[6m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.pod }} cannot use an identity provider, so sign-ins fail and will lapse."
        - alert: PosternLinkDown
          expr: postern_links{state="down"} > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.pod }} cannot reach a peer; postern status has the cause."
        - alert: PosternSlowEnforcement
          expr: sum by (namespace, pod) (rate(postern_enforce_seconds_sum[10m])) / sum by (namespace, pod) (rate(postern_enforce_seconds_count[10m])) > 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.pod }} takes more than a second to enforce an edit."
        - alert: PosternManyDenials
          expr: sum by (namespace) (rate(postern_denials_total[5m])) > 1
          for: 10m
          labels: {severity: info}
          annotations:
            summary: "Users in {{ $labels.namespace }} are refused more than once a second; the audit log says who."
