// Package operator runs fleetpack's loop in a controller-runtime manager.
//
// [Add] is the one call. It watches the cluster, batches pending pods, runs the rounds
// of a [provisioning.Provisioner] and carries out their actions. It also reads
// interruptions, records events, and adds metrics, health checks and, if asked, a status page to
// the manager's servers. You supply the cloud, and a function that returns the pools.
//
// [New] makes the same operator on a plain client, with no manager and no goroutine,
// so that a test can run it one round at a time on controller-runtime's fake client.
//
// Turn on the manager's leader election: two processes of one owner both buy nodes.
// The Kubernetes rights that it needs are in the manual's page on embedding.
//
// The package is a module of its own, so that the library needs no client-go. It does
// not link the AWS SDK.
package operator
