// Package device turns device claims into what placement knows already: the targets that a
// pod can reach, amounts of resources, and pods that must stay apart.
//
// The scheduler gives a claim the first devices that suit it, in whatever order pods come,
// so a plan cannot choose who gets which. Requests for a count of devices therefore share a
// node only if they select the same devices there or different ones altogether. They then
// draw on one resource. Any other [Demand] is a resource of its own, of which a node has as
// much as allocating that demand over and over yields, and stays apart from its rivals.
//
// A [Store] lasts from call to call, a [Fleet] for one cluster, and [Demands] for one
// problem. Nothing here is safe for concurrent use, since answers are remembered.
package device
