# Prometheus rules. They expect the label `node`, which the chart's PodMonitor adds.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastNoLeader
        expr: absent(holdfast_leader{node=~".+"} == 1) or max by (node) (holdfast_leader{node=~".+"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No agent serves a virtual node. Its pods keep running, and turn unready at home.
          description: Run `holdfast doctor`, and read the agent's log.
          runbook_url: docs/alerts.md#holdfastnoleader
      - alert: HoldfastLinkDown
        expr: max by (node) (holdfast_link_up{node=~".+", side="remote"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The remote of {{ $labels.node }} does not answer. Pods follow their partition policy.
          description: "`holdfast status` gives the last error."
          runbook_url: docs/alerts.md#holdfastlinkdown
      - alert: HoldfastGatewayUnlinked
        expr: sum by (node, instance) (holdfast_network_links{node=~".+"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A gateway of {{ $labels.node }} has no link to a relay, so no traffic crosses from its host.
          description: "`holdfast doctor` names the hop that fails."
          runbook_url: docs/alerts.md#holdfastgatewayunlinked
      - alert: HoldfastConnectionsFailing
        expr: sum by (node) (rate(holdfast_network_refusals_total{node=~".+", kind="failed"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Connections between home and the pods of {{ $labels.node }} fail on the way.
          description: "`holdfast doctor` names the hop that fails."
          runbook_url: docs/alerts.md#holdfastconnectionsfailing
      - alert: HoldfastOrphansHeld
        expr: max by (node) (holdfast_orphans_held{node=~".+"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The brake holds the orphans of {{ $labels.node }}.
          description: Settle them with `holdfast orphans --adopt` or `--delete`.
          runbook_url: docs/alerts.md#holdfastorphansheld
      - alert: HoldfastPodsBlocked
        expr: max by (node) (holdfast_pods{node=~".+", state="blocked"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods on {{ $labels.node }} cannot have a twin.
          description: "`holdfast explain POD` says why."
          runbook_url: docs/alerts.md#holdfastpodsblocked
      - alert: HoldfastPodsUnplaced
        expr: max by (node) (holdfast_unplaced_pods{node=~".+"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods that may go to {{ $labels.node }} find room neither at home nor on a remote.
          description: "`holdfast explain POD` gives the answer of each place."
          runbook_url: docs/alerts.md#holdfastpodsunplaced
      - alert: HoldfastMoveStalled
        expr: max(holdfast_moves{node=~".+", stage="stopped"}) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A move has kept its workload stopped for 15 minutes.
          description: Run the same `holdfast move` again to finish it, or add `--abort`.
          runbook_url: docs/alerts.md#holdfastmovestalled
      - alert: HoldfastTokenExpiring
        expr: min by (node) (holdfast_token_expiry_timestamp_seconds{node=~".+"}) - time() < 90
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A pod on {{ $labels.node }} has a token for home that is not being refreshed.
          description: Check the link, and that the pod's service account exists.
          runbook_url: docs/alerts.md#holdfasttokenexpiring
      - alert: HoldfastCredentialNotRenewed
        # A renewal comes at least daily, so in good health this rises.
        expr: >-
          min by (node) (holdfast_credential_expiry_timestamp_seconds{node=~".+"})
          <= min by (node) (holdfast_credential_expiry_timestamp_seconds{node=~".+"} offset 2d)
          or min by (node) (holdfast_credential_expiry_timestamp_seconds{node=~".+"}) - time() < 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent of {{ $labels.node }} is not renewing its credential for the remote.
          description: Read the agent's log. `holdfast peer {{ $labels.node }} --remote-kubeconfig FILE` issues a new one.
          runbook_url: docs/alerts.md#holdfastcredentialnotrenewed
