// Package fake is a cloud in memory, for the unit tests of an operator. It links
// no AWS SDK and no Kubernetes client, and runs on the caller's clock.
//
// A [Cloud] implements cloudprovider.CloudProvider,
// cloudprovider.InterruptionSource, instancetypes.InstanceTypeProvider and
// amis.LaunchTemplateResolver. It records its calls, and each fault is one line:
//
//	cloud.NoCapacity(cloudprovider.Scope{Zone: "us-east-1b", CapacityType: instancetypes.Spot})
//	cloud.LoseReply(fake.Launch, 2)
//
// A [Workload] builds pending pods and DaemonSets. [Machine.Node] turns an
// instance into the Node that it would register as, and [Bind] puts a pod on it.
//
// The cloud differs from EC2 in these ways:
//
//   - It launches the cheapest offering that has room, unless told to
//     [Cloud.PickRandomly]. EC2 also weighs spare spot capacity.
//   - Capacity, quotas and addresses have no end until a fault limits them.
//   - It remembers a launch key for ever, and an instance starts and ends at once.
//   - It has no images, subnets or roles, so it ignores a node class's selectors,
//     and its launch templates exist nowhere.
//
// Package fakecluster boots the instances and schedules pods on them. To test with the
// real AWS provider and SDK, use package fakeaws.
package fake
