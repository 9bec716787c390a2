// Package packing turns pending pods into the cheapest nodes that can run them,
// and decides which nodes to give back. It is pure: values go in and values come
// out, with no client, clock or cloud.
//
// To make a plan:
//
//  1. Put a snapshot of the cluster, the pools and each node class's instance
//     types in an [Input].
//  2. Call [Pack].
//  3. Launch each [Node] of the [Plan] as any one of its alternatives.
//  4. Until those nodes are ready, pass them back as [Input.Launching] and their
//     pods as [Input.Assignments], so that planning again adds nothing.
//
// Package provisioning does steps 3 and 4 for you.
//
// Every pending pod ends up on a new node, on an existing one, or with a
// [Reason]. The plan also carries a proven lower bound on its own cost.
package packing
