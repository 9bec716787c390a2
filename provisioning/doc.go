// Package provisioning turns snapshots of a cluster into instances, and gives
// them back. It holds no Kubernetes client: a [Provisioner] calls the cloud, and
// returns what should happen in the cluster as values.
//
// An operator repeats three steps.
//
//  1. Read the cluster, and any interruption notices, into a [Snapshot], and call
//     [Provisioner.Provision].
//  2. Carry out the result's [Actions], even if there was an error too. Pass
//     [Actions.Terminate] to [Provisioner.Terminate], or no instance ever ends.
//     Then acknowledge the notices.
//  3. Come back at [Result.Next], or sooner when a pod or a node changes.
//
// [Provisioner.Status] says at any time what is running, what it costs and what waits.
// A caller that wants no Provisioner can launch a planned node with [NewLaunchRequest].
//
// Every action is derived from the snapshot, so one that fails or is lost in a
// crash is proposed again. A new Provisioner rebuilds its memory from the notes
// on instances and from Node objects, and needs no database. Run one Provisioner
// for an owner at a time, and keep it for the life of the process.
package provisioning
