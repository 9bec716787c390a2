// Package instancetypes describes the machines that nodes can be: what EC2 says
// of them, what they cost, and what Kubernetes sees of them.
//
// A [Catalog] holds one region's [Hardware] and prices. It comes from the
// embedded [Snapshot], from a folder ([ReadCatalog]) or from a cloud provider.
// What pods can use of a machine also depends on how it boots, so
// [Catalog.Resolve] takes a node class's [Settings] and gives each
// [InstanceType] its labels, capacity and allocatable. Those are what the
// packer reads.
//
// An [InstanceTypeProvider] does this by the name of a node class. [NewProvider]
// makes one from a catalog, and [WithOverrides] puts the caller's own prices and
// capacities over any of them.
//
// The package makes no network calls and does not link the AWS SDK.
package instancetypes
