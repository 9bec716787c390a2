// Package metrics reports a [provisioning.Provisioner] to Prometheus: how long pods wait,
// the nodes and their bill, limits, disruptions, what blocks them, and calls to the cloud.
//
// The operator package does this by itself. With a loop of your own:
//
//  1. Register [New] with a Prometheus registry.
//  2. Give the Provisioner a provider from [Metrics.Cloud], and [Metrics.ObserveEvent] as its OnEvent.
//  3. Call [Metrics.ObserveEviction] and [Metrics.ObserveDeletion] as you carry out the actions.
//  4. Call [Metrics.ObserveRound] after them.
//
// It needs neither client-go nor controller-runtime. Beside the source are a Grafana dashboard,
// dashboard.json, and alert rules, alerts.yaml. The repository's docs/monitoring.md lists the metrics.
package metrics
