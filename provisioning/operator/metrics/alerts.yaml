# Prometheus alert rules. For the Prometheus operator, put "groups" under the spec of a PrometheusRule.
# They keep a "cluster" label where there is one, and drop the labels of the operator's own pod.
groups:
- name: fleetpack
  rules:
  - alert: FleetpackAbsent
    expr: absent(fleetpack_last_round_timestamp_seconds)
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: No replica of the operator reports a round.
      description: Pods get no new nodes. Check that it runs, is scraped, holds its lease and can read its pools.

  - alert: FleetpackRoundsStopped
    expr: time() - max by (cluster) (fleetpack_last_round_timestamp_seconds) > 300
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The last round was {{ $value | humanizeDuration }} ago.
      description: There is one each minute even when nothing changes. The operator's log says what holds it up.

  - alert: FleetpackRoundsFailing
    expr: sum by (cluster) (increase(fleetpack_round_errors_total[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A part of the rounds keeps failing.
      description: The operator's log has the cause.

  - alert: FleetpackPodsPending
    expr: max by (cluster, reason) (fleetpack_oldest_pending_pod_seconds) > 600
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A pod has waited for {{ $value | humanizeDuration }} ({{ $labels.reason }}).
      description: The operator's status names the pods, and says why each waits.

  - alert: FleetpackNodesMissing
    expr: max by (cluster, reason) (fleetpack_missing_nodes) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Static pools or requests lack {{ $value }} nodes ({{ $labels.reason }}).
      description: The operator's status names them under "unmet".

  - alert: FleetpackPoolFaulty
    expr: max by (cluster, pool) (fleetpack_pool_faulty) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Pool {{ $labels.pool }} is not valid, or is gone and still has nodes.
      description: It launches nothing. The operator's status has its fault.

  - alert: FleetpackPoolPaused
    expr: max by (cluster, pool) (fleetpack_avoidances{reason="PoolPaused"}) > 0
    labels: {severity: warning}
    annotations:
      summary: Pool {{ $labels.pool }} is paused, since its nodes keep failing to launch or to join.
      description: It tries again by itself. The operator's status says why, and when.

  - alert: FleetpackPoolNearLimit
    expr: max by (cluster, pool, resource) (fleetpack_pool_usage / (fleetpack_pool_limit > 0)) > 0.9
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Pool {{ $labels.pool }} uses {{ $value | humanizePercentage }} of its limit on {{ $labels.resource }}.
      description: At the limit, pods wait or go to another pool.

  - alert: FleetpackLaunchesRefused
    expr: sum by (cluster, pool, error) (increase(fleetpack_launch_failures_total{error=~"Permission|Configuration|Quota|SubnetFull"}[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: The cloud refuses launches for pool {{ $labels.pool }} ({{ $labels.error }}).
      description: Unlike a shortage of capacity, this seldom passes by itself. The LaunchFailed events have the cloud's answer.

  - alert: FleetpackNodesNotJoining
    expr: sum by (cluster, pool) (increase(fleetpack_events_total{kind="JoinFailed"}[30m])) > 1.5
    labels: {severity: warning}
    annotations:
      summary: Several instances of pool {{ $labels.pool }} did not become the nodes that were planned.
      description: They are paid for all the same. Check the class's image, user data, role and security groups.

  - alert: FleetpackDriftLoop
    expr: sum by (cluster, pool) (increase(fleetpack_events_total{kind="DriftLoop"}[1h])) > 0
    labels: {severity: warning}
    annotations:
      summary: The replacements of pool {{ $labels.pool }} keep drifting.
      description: Something changes its new nodes, or they do not boot as their class says.

  - alert: FleetpackCloudCallsFailing
    expr: |
      sum by (cluster, operation) (rate(fleetpack_cloud_errors_total{error!="NoCapacity"}[10m]))
        / sum by (cluster, operation) (rate(fleetpack_cloud_call_seconds_count[10m])) > 0.25
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value | humanizePercentage }} of the {{ $labels.operation }} calls to the cloud fail."
      description: While Terminate fails, drained instances are still paid for.

  - alert: FleetpackDrainStuck
    expr: max by (cluster, pool) (fleetpack_oldest_leaving_node_seconds) > 3600
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A node of pool {{ $labels.pool }} has been leaving for {{ $value | humanizeDuration }}.
      description: It is paid for, and uses up the pool's disruption budget. The operator's status names what keeps it.

  - alert: FleetpackReplacementBlocked
    expr: max by (cluster, pool, reason, blocker) (fleetpack_blocked_nodes{reason=~"Expired|Drifted|Unhealthy", blocker!~"Budget|Deferred"}) > 0
    for: 6h
    labels: {severity: warning}
    annotations:
      summary: Pool {{ $labels.pool }} cannot replace {{ $value }} nodes that are {{ $labels.reason }} ({{ $labels.blocker }}).
      description: The operator's status names the pods or the rule that keeps each.

  - alert: FleetpackBillJumped
    expr: |
      sum by (cluster) (fleetpack_bill_dollars_per_hour)
        > 5 + 1.5 * max_over_time(sum by (cluster) (fleetpack_bill_dollars_per_hour)[7d:10m] offset 2h)
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: The bill is ${{ $value | printf "%.2f" }} an hour, over $5 more than one and a half times the week's peak.
      description: The dashboard shows which pool has grown.
